"""A metric may ask for the `model` and the `inputs`."""

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose
from sklearn.linear_model import Ridge
from torch import nn

import nofluke

X = np.random.default_rng(0).normal(3, 2, (160, 3))
Y = X[:, 0] - X[:, 1] + np.random.default_rng(1).normal(0, 0.5, 160)
FIXED = {"task": "arrays", "inputs": X[:100], "targets": Y[:100], "test_inputs": X[100:], "test_targets": Y[100:]}


def linear(inputs):
    return nn.Linear(inputs, 1)


def keras_linear():
    import keras

    return keras.Sequential([keras.layers.Dense(1)])


def ridge_function(train, test_inputs, seed):
    return Ridge().fit(*train).predict


def weight_norm(predicted, target, model):
    return model.weight.norm().item()


def ruins_the_model(predicted, target, model, inputs):
    inputs *= 0
    if isinstance(model, nn.Module):
        nn.init.zeros_(next(model.parameters()))
    elif hasattr(model, "coef_"):
        model.coef_ *= 0
    return 1.0


def mse_again(predicted, target, model, inputs):
    again = model.predict(inputs) if isinstance(model, Ridge) else model(inputs)
    return np.mean((torch.as_tensor(again).detach().numpy().ravel() - target) ** 2)


def compare(variants, data, functions, **settings):
    metrics = {function.__name__: {"function": function, "higher_is_better": False} for function in functions}
    return nofluke.compare(variants, data, metrics=metrics, **{"replicates": 4, "workers": 1} | settings)


def trained(result):
    return result.scores.query("variant not in ['constant', 'random_guess']")


@pytest.mark.parametrize("data", [(X, Y), FIXED])
def test_the_model_and_its_inputs_give_the_predictions_that_were_scored(data):
    variants = {
        "torch": {"model": linear, "prepare": {"inputs": "standard"}, "training": {"epochs": 3, "patience": 2}},
        "keras": {"model": keras_linear, "training": {"steps": 3}},
        "estimator": {"model": Ridge(), "prepare": {"features": np.square}},
        "function": ridge_function,
    }
    scores = trained(compare(variants, data, [ruins_the_model, mse_again]))
    assert_allclose(scores["mse_again"], scores["mse"], rtol=1e-4)
    assert_allclose(scores["train_mse_again"], scores["train_mse"], rtol=1e-4)


def test_it_gives_the_intervals_of_the_same_metric_of_the_predictions():
    def mse_of_predictions(predicted, target):
        return np.mean((predicted - target) ** 2)

    variants = {"weak": Ridge(1), "strong": Ridge(30)}
    of_model, of_predictions = (
        compare(variants, FIXED, [metric], compare={"metric": metric.__name__}).verdicts.iloc[0]
        for metric in (mse_again, mse_of_predictions)
    )
    assert of_model["verdict"] == of_predictions["verdict"]
    assert_allclose([of_model["low"], of_model["high"]], [of_predictions["low"], of_predictions["high"]], rtol=0.2)


@pytest.mark.parametrize("compile", [True, False])
def test_it_has_curves_and_can_be_the_main_metric(compile):
    variants = {"free": linear, "decayed": {"model": linear, "training": {"weight_decay": 10.0}}}
    training = {"steps": 100, "lr": 0.05, "eval_every": 50, "compile": compile}
    result = compare(variants, (X, Y), [weight_norm, mse_again], training=training, compare={"metric": "weight_norm"})
    norms = [result.model("free", replicate).weight.norm().item() for replicate in range(4)]
    assert_allclose(result.scores.query("variant == 'free'")["weight_norm"], norms, rtol=1e-5)
    curves = result.curves.dropna(subset="mse")
    assert_allclose(curves["mse_again"], curves["mse"], rtol=1e-3)
    assert_allclose(curves.query("variant == 'free'")["weight_norm"].iloc[-1], np.median(norms), rtol=1e-3)
    assert result.contenders == ["decayed"]
    assert result.scores.query("variant == 'constant'")["weight_norm"].isna().all()
    assert "weight_norm" in result.html()


def test_a_replicate_that_diverged_counts_against_its_variant():
    variants = {"sound": linear, "diverges": {"model": linear, "training": {"optimizer": "sgd", "lr": 100.0}}}
    result = compare(variants, (X, Y), [weight_norm], training={"steps": 50}, compare={"metric": "weight_norm"})
    norms = trained(result).pivot(index="replicate", columns="variant", values="weight_norm")
    assert (norms["diverges"] >= norms["sound"]).all()
    assert result.best == "sound"


def test_tuning_by_it_never_sees_a_model_that_was_refitted_on_the_validation_rows():
    def wide(rng, rows):
        inputs = rng.normal(size=(rows, 40))
        return inputs, inputs[:, 0] + rng.normal(0, 2, rows)

    data, variants = {"task": wide, "train_rows": 40}, {"tuned": {"model": Ridge(), "tune": {"alpha": [1e-3, 50]}}}
    result = compare(variants, data, [mse_again], compare={"metric": "mse_again"})
    assert [result.model("tuned", replicate).alpha for replicate in range(4)] == [50] * 4


def test_inputs_alone_are_the_raw_rows_for_every_variant_and_baseline():
    frame = pd.DataFrame({"x": X[:, 0], "shop": np.where(Y > 0, "north", "south"), "y": Y})

    def misplaced_rows(predicted, target, inputs):
        return np.sum((inputs["shop"] == "north") != (target > 0)) + np.sum(~inputs["x"].isin(X[:, 0]))

    variants = {"line": "linear", "tuned": {"model": Ridge(), "tune": {"alpha": [1, 2]}, "training": {"refit": False}}}
    scores = compare(variants, frame, [misplaced_rows], target="y").scores
    assert (scores[["misplaced_rows", "train_misplaced_rows"]] == 0).all(axis=None)


def test_a_sweep_of_the_data_gives_its_own_inputs():
    def task(rng, rows, width=2):
        inputs = rng.normal(size=(rows, width))
        return inputs, inputs[:, 0]

    def width(predicted, target, inputs):
        return inputs.shape[1]

    variants = {"line": "linear", "swept": {"model": "linear", "sweep": {"data.width": [3, 5]}}}
    result = compare(variants, task, [width], compare={"metric": "width"})
    assert result.sweeps["width"].tolist() == [3] * 4 + [5] * 4


@pytest.mark.parametrize("model", [linear, keras_linear])
def test_a_metric_that_changes_the_model_leaves_the_other_curves_alone(model):
    result = compare({"mine": model}, (X, Y), [ruins_the_model, mse_again], training={"steps": 20, "eval_every": 10})
    last = result.curves.dropna(subset="mse").iloc[-1]
    for column in ("mse", "train_mse", "mse_again", "train_mse_again"):
        assert_allclose(last[column], trained(result)[column].median(), rtol=1e-4)
