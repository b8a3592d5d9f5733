"""Each variant's size and cost, and the curves of each replicate."""

import sys

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from torch import nn

import nofluke
from nofluke.data.seeds import Seeds
from nofluke.models.own_parameters import count_of, optimised_parameters
from nofluke.report import tables, terminal

LOSS = {"loss": {"higher_is_better": False}}


def wave(rng, rows):
    x = rng.uniform(-2, 2, (rows, 1))
    return x, np.sin(3 * x[:, 0])


def net(width):
    return nn.Sequential(nn.Linear(1, width), nn.ReLU(), nn.Linear(width, 1))


def column(result, title):
    table = tables.summary(result._results.study)
    return {row[0]: row[table.header.index(title)] for row in table.rows if row[table.header.index(title)]}


@pytest.fixture(scope="module")
def widths():
    variants = {"narrow": lambda: net(32), "wide": lambda: net(256)}
    training = {"steps": 60, "lr": 0.01, "eval_every": 20}
    return nofluke.compare(variants, {"task": wave, "train_rows": 64, "test_rows": 64}, replicates=8, training=training)


def test_a_larger_model_does_not_win_without_a_word(widths):
    assert column(widths, "Parameters") == {"wide": "769", "narrow": "97"}
    assert column(widths, "Seconds a run").keys() == {"wide", "narrow"}
    assert "wide has 769 parameters, where narrow has 97, so size may explain" in " ".join(repr(widths).split())
    assert "seconds" not in widths._results.study.model_dump_json()


@pytest.mark.parametrize("width", [60, 80, 200])
def test_sizes_stay_in_view_on_any_terminal(widths, width, monkeypatch):
    monkeypatch.setattr(terminal.console, "_width", width)
    assert "Parameters" in repr(widths)


@pytest.mark.parametrize(("seconds", "shown"), [((1.0, 1.5), False), ((1.0, 30.0), True), ((0.001, 0.03), False)])
def test_times_are_shown_where_they_differ_much(widths, seconds, shown):
    study = widths._results.study.model_copy(deep=True)
    study.variants["wide"].parameters = 100
    study.note_seconds(lambda _, name: seconds[name == "wide"])
    assert set(tables.summary(study).header) & {"Parameters", "Seconds a run"} == (
        {"Seconds a run"} if shown else set()
    )


def own_loop(seed, width):
    model, frozen = net(width), net(500)
    optimizers = [torch.optim.SGD(layer.parameters(), 0.01) for layer in (model[0], model[2], model)]
    x = torch.randn(8, 1)

    @nofluke.step
    def step():
        model.zero_grad()
        loss = (model(x) - frozen(x).detach()).square().mean()
        loss.backward()
        optimizers[-1].step()
        return loss

    return {"loss": [step() for _ in range(6)][-1]}


def test_programs_have_the_parameters_that_they_train_or_report():
    script = "import json, sys; print(json.dumps({'loss': 1 + int(sys.argv[1]) % 7, 'parameters': 12}))"
    variants = {name: {"run": own_loop, "options": {"width": width}} for name, width in [("narrow", 32), ("wide", 256)]}
    variants["script"] = {"command": [sys.executable, "-c", script, "{seed}"]}
    result = nofluke.compare(variants, replicates=3, metrics=LOSS)
    assert column(result, "Parameters") == {"narrow": "97", "wide": "769", "script": "12"}


def fit_predict(train, test_inputs, seed, width, lr=0.01):
    model = net(width)
    torch.optim.SGD(model.parameters(), lr)
    return model(torch.tensor(test_inputs, dtype=torch.float32))


def test_a_function_that_is_trained_twice_is_counted_once():
    variants = {"narrow": {"model": fit_predict, "options": {"width": 32}, "tune": {"lr": [0.1, 0.2]}}}
    variants["wide"] = {"model": fit_predict, "options": {"width": 256}}
    result = nofluke.compare(variants, {"task": wave, "train_rows": 20, "test_rows": 20}, replicates=2)
    assert column(result, "Parameters") == {"narrow": "97", "wide": "769"}


def test_each_replicates_curves_give_the_medians_and_end_at_its_score(widths):
    curves = widths.replicate_curves.dropna(subset="rmse")
    last = curves.query("step == 60").set_index(["variant", "replicate"])
    assert len(last) == 16
    assert_allclose(last.rmse, widths.scores.set_index(["variant", "replicate"]).rmse[last.index], rtol=1e-4)
    medians = curves.groupby(["variant", "step"]).rmse.median()
    assert_allclose(medians, widths.curves.set_index(["variant", "step"]).rmse[medians.index], rtol=1e-5)
    assert widths.replicate_curves.groupby(["variant", "replicate"]).loss.count().min() > 1


def logs(seed, steps):
    for step in range(steps):
        nofluke.log(step, loss=seed % 100 + step, **({"norm": -step} if step % 2 else {}))
    return {"loss": seed % 100 + 1}


def test_logged_curves_are_kept_as_they_were_logged_on_each_task():
    suite = {"short": {"options": {"steps": 2}}, "long": {"options": {"steps": 4}}}
    curves = nofluke.compare({"own": {"run": logs}}, replicates=3, metrics=LOSS, suite=suite).replicate_curves
    assert list(curves.columns) == ["task", "variant", "replicate", "step", "loss", "norm"]
    own = curves.query("task == 'long' and replicate == 2")
    assert list(own.loss) == [Seeds(0, 2).integer("weights") % 100 + step for step in range(4)]
    assert_allclose(own.norm, [np.nan, -1, np.nan, -3])
    assert len(curves) == 3 * (2 + 4)


def test_copies_of_one_model_are_not_added_up():
    with optimised_parameters() as optimised:
        model = torch.nn.Linear(3, 1)
        torch.optim.SGD([{"params": [model.weight]}, {"params": [model.bias]}], 0.1)
        torch.optim.Adam(model.parameters())
        assert count_of(optimised) == 4
        torch.optim.Adam(torch.nn.Linear(3, 1).parameters())
        assert count_of(optimised) is None
