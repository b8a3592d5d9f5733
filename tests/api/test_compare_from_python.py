"""`nofluke.compare`, and the features that it shares with params.yaml."""

import random
import sys

import numpy as np
import pandas as pd
import pytest
import torch
from pandas.testing import assert_frame_equal
from projects import Project
from sample_tables import shop
from sklearn.linear_model import Ridge
from sklearn.metrics import accuracy_score, average_precision_score, log_loss, roc_auc_score
from torch import nn

import nofluke
from nofluke.config.params import to_yaml
from nofluke.data import probabilities

SOURCE = """
import torch
from torch import nn


def parity(rng, rows, length=3):
    bits = rng.integers(2, size=(rows, length))
    return bits[..., None] + rng.normal(0, 0.1, (rows, length, 1)), bits.sum(1) % 2


class GRU(nn.Module):
    def __init__(self, inputs, outputs, width=4):
        super().__init__()
        self.gru, self.last = nn.GRU(inputs, width, batch_first=True), nn.Linear(width, outputs)

    def forward(self, x):
        return self.last(self.gru(x)[0][:, -1])


def jitter(inputs, size=0.1):
    return inputs + size * torch.randn_like(inputs)
"""


def line(rng, rows, noise=0.1):
    x = rng.normal(size=(rows, 3))
    return x, x @ [1, 2, 3] + noise * rng.normal(size=rows)


def small(outputs, activation=nn.Tanh, sizes=(3, 4)):
    assert isinstance(sizes, tuple)
    return nn.Sequential(nn.Linear(*sizes), activation(), nn.Linear(sizes[1], outputs))


def test_python_gives_the_scores_of_the_same_study_in_params(tmp_path):
    def study(find):
        training = {"optimizer": find("RMSprop"), "lr": 0.02, "steps": 60, "eval_every": 20, "augment": find("jitter")}
        wide = {"model": find("GRU"), "options": {"width": 8}, "tune": {"optimizer_options.alpha": [0.9, 0.99]}}
        keys = {"data": {"task": find("parity"), "classes": 2, "train_rows": 80, "test_rows": 40}, "replicates": 3}
        keys |= {"training": training, "metrics": {"quick": {"steps_until": {"accuracy": 0.6}}}}
        return {"gru": {"model": find("GRU")}, "wide": wide, "line": {"model": "linear"}}, keys

    variants, keys = study(lambda name: "torch.optim:RMSprop" if name == "RMSprop" else f"m.py:{name}")
    params = {
        "studies": {"line": keys},
        "variants": {name: {"study": "line", **each} for name, each in variants.items()},
    }
    project = Project.create(tmp_path, to_yaml(params), {"m.py": SOURCE})
    assert "plain loop: its" not in project.nofluke("run")

    defined = {"RMSprop": torch.optim.RMSprop, "__name__": "__main__"}
    exec(SOURCE, defined)
    variants, keys = study(defined.get)
    result = nofluke.compare(variants, **keys)
    for name in ("scores", "verdicts", "curves"):
        assert_frame_equal(getattr(result, name), pd.read_csv(project / f"results/line/{name}.csv"), check_dtype=False)
    assert isinstance(result.model("gru", replicate=2), defined["GRU"])
    assert (project / "results/line/plots/curve_accuracy.png").is_file()
    history = project.mlflow().get_metric_history(project.runs("line")["gru"].info.run_id, "train_accuracy_curve")
    assert [each.step for each in history] == [20, 40, 60]

    project.set("studies.line.metrics.quick.steps_until.accuracy", 0.7)
    assert "train@" not in project.nofluke("run")


def test_it_writes_no_file_and_leaves_the_generators_alone(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    before = random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()
    variants = {
        "My net": {"model": small, "options": {"activation": nn.ReLU, "sizes": (3, 5)}},
        "<b>": Ridge(alpha=1e4),
    }
    result = nofluke.compare(variants, line, training={"epochs": 2, "lr": np.float64(0.1)}, replicates=6)
    assert (result.best, str(result.model("My net")[1]), result.model("<b>").alpha) == ("My net", "ReLU()", 1e4)
    assert "<b> is worse than My net." in repr(result)
    assert "<b>" not in result._repr_html_()
    assert before == (random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist())
    assert list(tmp_path.iterdir()) == []


def test_workers_that_cannot_be_forked_get_the_objects_too(monkeypatch):
    def scores():
        def mean(train, test_inputs, seed):
            return np.full(len(test_inputs), train[1].mean())

        return nofluke.compare({"mean": mean}, "teacher", replicates=2, workers=1).scores

    forked = scores()
    monkeypatch.setitem(sys.modules, "polars", sys)
    assert_frame_equal(scores(), forked)


def test_a_dataframe_in_either_form_and_its_warnings():
    table = shop()[["size", "colour", "price"]].assign(cents=lambda table: table["price"] * 100)
    whole = nofluke.compare({"line": "linear"}, table, target="price", replicates=3)
    apart = nofluke.compare({"line": "linear"}, (table.drop(columns="price"), table["price"]), replicates=3)
    assert_frame_equal(whole.scores, apart.scores)
    for text in (repr(whole), whole.html()):
        assert "cents alone gives price away" in text
        assert "line predicted every test row exactly" in text


def test_a_function_trains_once_for_all_the_test_sets(tmp_path):
    def counted(train, test_inputs, seed):
        with (tmp_path / "calls").open("a") as calls:
            calls.write("x")
        return test_inputs.sum(1)

    def returns_a_function(train, test_inputs, seed):
        counted(train, test_inputs, seed)
        return lambda inputs: inputs.sum(1)

    def sums(rng, rows, length=3, offset=0):
        x = rng.normal(size=(rows, length))
        return x, x.sum(1) + offset

    for function, length in ((counted, 3), (returns_a_function, 5)):
        (tmp_path / "calls").write_text("")
        data = {"task": sums, "tests": {"a": {"offset": 2, "length": length}, "b": {"offset": 3}}}
        scores = nofluke.compare({"own": function}, data, replicates=2).scores
        assert scores.loc[0, ["mae", "a_mae", "b_mae"]].tolist() == pytest.approx([0, 2, 3], abs=1e-5)
        assert (tmp_path / "calls").read_text() == "xx"


def test_replicates_that_never_reach_a_goal_are_counted():
    variants = {
        name: {"model": small, "training": each}
        for name, each in [("quick", {}), ("short", {"steps": 5}), ("slow", {"lr": 1e-6})]
    }
    result = nofluke.compare(
        variants,
        line,
        training={"lr": 0.1, "steps": 200, "eval_every": 10},
        metrics={"soon": {"steps_until": {"mse": 1.0}}},
        compare={"metric": "soon", "reference": "slow", "margin": 0.05},
        replicates=7,
    )
    steps, curve = (
        result.scores.groupby("variant")["soon"],
        result.curves.query("variant == 'quick'").dropna(subset="mse"),
    )
    assert (steps.min()["short"], steps.min()["slow"]) == (210, 210)
    assert steps.median()["quick"] == curve.query("mse <= 1")["step"].min()
    assert curve["mse"].iloc[-1] == result.scores.query("variant == 'quick'")["mse"].median()
    assert result.verdicts.query("against == 'slow'")["verdict"].tolist() == ["better", "inconclusive"]
    assert "slow never reached the goal of soon in 7 of 7 replicates" in repr(result)


def test_the_loss_curve_has_points_within_one_epoch():
    curves = nofluke.compare(
        {"net": small}, line, training={"epochs": 1, "batch_size": 4, "lr": 0.03}, replicates=2
    ).curves
    assert (len(curves), curves["epoch"].iloc[-1], curves["step"].iloc[-1]) == (100, 1, 250)
    assert curves["loss"][-10:].mean() < curves["loss"][:10].mean() / 4


def test_many_probabilities_are_summarised_and_give_the_same_scores(monkeypatch):
    def tokens(rng, rows):
        x = rng.integers(12, size=(rows, 5))
        return x, np.where(rng.random(x.shape) < 0.1, -1, np.where(rng.random(x.shape) < 0.3, 0, x))

    def entropy(predicted, target):
        return -(predicted * np.log(predicted + 1e-9)).sum(-1).mean()

    def run():
        metrics = {"entropy": {"function": entropy, "higher_is_better": True}}
        return nofluke.compare(
            {"net": lambda vocabulary: nn.Embedding(vocabulary, vocabulary)},
            {"task": tokens, "classes": 12, "vocabulary": 12, "train_rows": 50, "test_rows": 45},
            training={"steps": 10, "lr": 0.1, "batch_size": 8, "eval_every": 5},
            metrics=metrics | {"roc_auc": {}, "average_precision": {}, "balanced_accuracy": {}},
            replicates=2,
        )

    whole = run()
    monkeypatch.setattr(probabilities, "_MOST_KEPT", 100)
    monkeypatch.setattr(probabilities, "_IN_A_PART", 1000)
    summarised = run()
    assert_frame_equal(summarised.scores, whole.scores, rtol=1e-4)
    assert_frame_equal(summarised.curves, whole.curves, rtol=1e-4)
    run_arrays = summarised._memory.studies["comparison"][1]["net"].arrays
    assert (run_arrays(0, 0, "predictions"), run_arrays(0, 0, "summaries")["train"].shape) == ({}, (50, 5, 2))

    test = summarised._memory.studies["comparison"][0].splits(1)["test"]
    predicted, true = summarised.load("net", 1).predict(test.inputs)[test.targets >= 0], test.targets[test.targets >= 0]
    expected = [accuracy_score(true, predicted.argmax(1)), log_loss(true, predicted)]
    expected += [score(np.eye(12)[true], predicted) for score in (roc_auc_score, average_precision_score)]
    assert summarised.scores.loc[1, ["accuracy", "log_loss", "roc_auc", "average_precision"]].tolist() == pytest.approx(
        expected, 1e-4
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"variants": {"a": nn.Linear(3, 1)}}, "not an instance"),
        ({"data": shop()}, "which column to predict"),
        ({"trainig": {}}, "Did you mean 'training'"),
        ({"metrics": {"soon": {"steps_until": {"mse": 1}}}}, "eval_every"),
        ({"training": {"optimizer": torch.optim.RMSprop, "optimizer_options": {"alfa": 1}}}, "Did you mean 'alpha'"),
        ({"training": {"optimizer_options": {"amsgrad": True}}}, "given by its import path"),
        ({"training": {"optimizer": torch.optim.SGD(nn.Linear(1, 1).parameters())}}, "the optimiser's class"),
        ({"training": {"schedule": torch.optim.lr_scheduler.OneCycleLR}}, "needs `max_lr`"),
        ({"target": "y"}, "the data is no DataFrame"),
        ({"variants": {"a": lambda: nn.Linear(4, 1)}}, "training a failed"),
    ],
)
def test_a_mistake_is_named(arguments, message):
    with pytest.raises(nofluke.UserError, match=message):
        nofluke.compare(**{"variants": {"a": small}, "data": line, "replicates": 2} | arguments)


def test_an_optimiser_keeps_its_own_defaults_unless_the_params_say():
    def rate_of(**training):
        def probe(model, lr=0.25, momentum=0.5):
            raise ValueError(f"rate {lr} and momentum {momentum}")

        with pytest.raises(nofluke.UserError) as error:
            nofluke.compare({"a": small}, line, replicates=1, training={"optimizer": probe, **training})
        return str(error.value)

    assert "rate 0.25 and momentum 0.5" in rate_of()
    assert "rate 0.001 and momentum 0.5" in rate_of(lr=0.001, weight_decay=0.1)


def test_a_variant_that_is_tuned_alone_trains_on_as_many_rows_as_its_rivals():
    variants = {"fixed": small, "tuned": {"model": small, "tune": {"lr": [0.01, 1e-7]}}}
    scores = nofluke.compare(variants, line, training={"epochs": 1, "lr": 0.01}, replicates=2).scores.set_index(
        "variant"
    )
    assert scores.loc["tuned", "mse"].tolist() == scores.loc["fixed", "mse"].tolist()


def test_one_row_with_no_axis_for_rows_is_refused():
    trained = nofluke.compare({"line": {"model": "linear", "prepare": {"inputs": "standard"}}}, line, replicates=1)
    with pytest.raises(nofluke.UserError, match=r"shape \[3, 1\], but the model was trained on \[rows, 3\]"):
        trained.load("line").predict(np.zeros(3))
