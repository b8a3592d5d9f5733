"""A model's kind follows from what it is or returns, whatever its arguments are named."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import Ridge
from torch import nn

import nofluke
from nofluke.errors import UserError


def task(rng, rows):
    inputs = rng.normal(size=(rows, 4))
    return inputs, inputs[:, 0] + rng.normal(0, 0.3, rows)


def compare(variants, **settings):
    return nofluke.compare(variants, task, replicates=3, workers=1, **settings)


def scores_of(result, variant):
    return result.scores.query("variant == @variant")["mse"].to_numpy()


def mine(train, inputs, seed):
    return Ridge(4).fit(*train).predict(inputs)


def unusual_names(data, x, random_state=0, alpha=1):
    return Ridge(alpha).fit(*data).predict(x)


def seed_comes_third(alpha, tol, seed=0):
    return Ridge(alpha, tol=tol)


def swept_first(alpha, inputs, outputs):
    return Ridge(alpha * inputs * outputs)


def test_every_way_to_write_one_estimator_gives_its_scores():
    variants = {
        "by_inputs": lambda inputs: Ridge(inputs),
        "by_shape": {"model": lambda input_shape: Ridge(*input_shape)},
        "prepared": {"model": lambda inputs: Ridge({8: 8}[inputs]), "prepare": {"features": lambda x: np.tile(x, 2)}},
        "mine": mine,
        "unusual_names": {"model": unusual_names, "options": {"alpha": 4}},
        "seed_comes_third": {"model": seed_comes_third, "options": {"alpha": 4, "tol": 1e-4}},
    }
    result = compare({"stock": Ridge(4), **variants, "swept": {"model": swept_first, "sweep": {"alpha": [1, 2]}}})
    for name in variants:
        assert_allclose(scores_of(result, name), scores_of(result, "stock"), rtol=1e-5)
    assert_allclose(result.sweeps["mse"][:3], scores_of(result, "stock"), rtol=1e-5)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (lambda inputs: {"inputs": inputs}, "dict is no torch.nn.Module"),
        (lambda inputs, outputs, width: nn.Linear(inputs, outputs), "missing 1 required positional argument: 'width'"),
        (lambda a, b, c: nn.Linear(a, b), r"called as fit_predict\(train, test_inputs, seed\)"),
    ],
)
def test_a_function_that_gives_no_model_is_told_why(model, message):
    with pytest.raises(UserError, match=message):
        compare({"wrong": model})


class TrainsItself(nn.Linear):
    def __init__(self):
        super().__init__(4, 1)

    def training_step(self, batch, index):
        return -nn.functional.mse_loss(self(batch[0]), batch[1])


def either(own):
    return TrainsItself() if own else nn.Linear(4, 1)


@pytest.mark.parametrize(
    "variant", [TrainsItself, lambda inputs: TrainsItself(), {"model": either, "sweep": {"own": [False, True]}}]
)
def test_a_module_whose_training_step_would_be_ignored_is_refused(variant):
    with pytest.raises(UserError, match=r"TrainsItself has a `training_step`.*`run` function"):
        compare({"line": "linear", "own": variant}, training={"steps": 2})


def test_such_a_module_may_be_a_layer():
    result = compare({"plain": lambda: nn.Linear(4, 1), "layer": lambda: nn.Sequential(TrainsItself())})
    assert_allclose(scores_of(result, "layer"), scores_of(result, "plain"), rtol=1e-5)
