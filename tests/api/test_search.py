"""Searches from Python: ranges, races, and searches at each point of a sweep."""

import re
import sys

import numpy as np
import pytest
import torch
from sklearn.linear_model import Ridge
from torch import nn

import nofluke
from nofluke import UserError
from nofluke.compiler.replicates.machines import Machines
from nofluke.data.seeds import Seeds
from nofluke.engine.plan.specs import FIRST_RACED

RATES = {"lr": {"log_uniform": [1e-4, 0.3]}}
REPORTED = {"metrics": {"loss": {"higher_is_better": False}}, "compare": {"metric": "loss", "tune_metric": "val_loss"}}


def task(rng, rows):
    x = rng.normal(size=(rows, 4))
    return x, np.sin(2 * x[:, :1]) + x[:, 1:2] * x[:, 2:3]


def net(width=8, dropout=0.0):
    return nn.Sequential(nn.Linear(4, width), nn.GELU(), nn.Dropout(dropout), nn.Linear(width, 1))


def shrunk(train, test_inputs, seed, factor=1.0):
    return factor * np.sin(2 * test_inputs[:, :1])


def bowl(seed, rate=0.01, width=1):
    loss = 1 + np.log10(rate * width / 0.01) ** 2
    return {"loss": loss * np.random.default_rng(seed).lognormal(0, 0.1), "val_loss": loss}


def compare(variants, data=None, **study):
    data = {"task": task, "train_rows": 100, "test_rows": 50} if data is task else data
    return nofluke.compare(variants, data, **{"replicates": 4, "workers": 2} | study)


def scores(result, variant, column="mse"):
    return result.scores.query("variant == @variant")[column].tolist()


def test_a_studys_search_reaches_a_sweep_so_a_point_scores_as_the_same_variant_does():
    variants = {"base": net, "widths": {"model": net, "sweep": {"width": [4, 8]}}}
    result = compare(variants, task, training={"steps": 60}, tune={"lr": [1e-4, 0.03, 0.001]})
    points = result.sweeps.groupby("options.width")
    assert points.get_group(8).mse.tolist() == scores(result, "base")
    assert result.chosen == {"base": {"lr": 0.03}, "widths": [{"width": 4, "lr": 0.03}, {"width": 8, "lr": 0.03}]}
    assert "Of 3 trials, widths at width=4 chose lr=0.03." in " ".join(repr(result).split())


def test_each_point_of_a_sweep_finds_its_own_best_rate():
    variant = {"run": bowl, "sweep": {"width": [1, 10]}, "tune": {"rate": {"log_uniform": [1e-4, 0.1]}}}
    result = compare({"widths": variant}, trials=32, **REPORTED)
    assert [point["rate"] for point in result.chosen["widths"]] == pytest.approx([0.01, 0.001], rel=0.2)
    assert result.chosen["widths_2"] == result.chosen["widths"][1]
    assert result.trials.groupby("variant").size().to_dict() == {"widths_1": 32, "widths_2": 32}
    page = result.html()
    assert all(f"{figure}" in page for figure in ("tuning_rate", "search_budget", "chosen_widths_rate"))


def test_each_point_searches_only_the_settings_that_it_has():
    variant = {"model": net, "sweep": {"optimizer": ["sgd", "adam"]}}
    tune = {"momentum": {"uniform": [0, 0.9]}, "beta2": {"uniform": [0.9, 0.99]}}
    result = compare({"both": variant}, task, training={"steps": 5}, tune=tune, trials=2, replicates=2)
    assert [list(point) for point in result.chosen["both"]] == [["optimizer", "momentum"], ["optimizer", "beta2"]]


def test_the_chosen_settings_give_the_reported_scores_when_they_are_written_out():
    tune = RATES | {"beta1": {"uniform": [0.5, 0.95]}, "dropout": {"uniform": [0, 0.3]}, "width": [4, 8]}
    searched = compare({"net": {"model": net, "tune": tune}}, task, training={"steps": 60}, trials=6)
    chosen = searched.chosen["net"]
    training = {"steps": 60, "lr": chosen.pop("lr"), "betas": [chosen.pop("beta1"), 0.999]}
    written = compare({"net": {"model": net, "options": chosen}}, task, training=training)
    assert scores(searched, "net") == scores(written, "net")
    assert searched.model("net")[2].p == chosen["dropout"]


def test_a_function_and_a_command_are_searched():
    result = compare({"own": shrunk}, task, tune={"factor": {"uniform": [-3, 3]}}, trials=16, replicates=16)
    assert result.chosen["own"]["factor"] == pytest.approx(1, abs=0.4)
    script = (
        "import sys, json; k = int(sys.argv[2]); print(json.dumps(dict(loss=int(sys.argv[1]), val_loss=abs(k - 3))))"
    )
    command = {"command": [sys.executable, "-Sc", script, "{seed}", "{k}"], "tune": {"k": {"int_uniform": [1, 5]}}}
    assert compare({"script": command}, replicates=2, **REPORTED).chosen == {"script": {"k": 3}}


def test_where_splits_overlap_each_replicate_chooses_on_its_own_training_rows():
    x, y = task(np.random.default_rng(0), 60)
    result = compare({"ridge": Ridge()}, (x, y), tune={"alpha": {"log_uniform": [0.1, 1000]}}, trials=6, replicates=8)
    assert result.trials.replicates.tolist() == [8] * 6
    assert result.trials.chosen.sum() == 8 > result.trials.chosen.max()
    assert len({result.model("ridge", replicate).alpha for replicate in range(8)}) == (result.trials.chosen > 0).sum()


@pytest.mark.parametrize(
    ("study", "variant", "message"),
    [
        ({"tune": {"lr": {"loguniform": [1, 2]}}}, {}, "log_uniform"),
        ({"tune": {"lr": {"log_uniform": [0, 2]}}}, {}, "above 0"),
        ({"tune": {"lr": {"uniform": [2, 1]}}}, {}, "the lower first"),
        ({"tune": {"lr": 0.1}}, {}, "tune.lr: should be a list of values or one range"),
        ({"tune": {"width": {"int_uniform": [1, 2.5]}}}, {}, "whole numbers"),
        ({"tune": {"batch_size": {"uniform": [8, 64]}}}, {}, "int_uniform"),
        ({"tune": {"optimizer": {"uniform": [0, 1]}}}, {}, "optimizer"),
        ({"tune": {"loss": {"uniform": [0, 1]}}}, {}, "loss"),
        ({"tune": {"lr": [0.1 / k for k in range(1, 202)]}}, {}, "`trials`"),
        ({"trials": 8}, {}, "no variant has anything to `tune`"),
        ({}, {"tune": RATES, "sweep": {"lr": [0.1, 0.2]}}, "either swept or tuned"),
        ({}, {"sweep": RATES}, "sweep.lr: should be a valid list"),
    ],
)
def test_a_mistake_in_a_search_is_named(study, variant, message):
    with pytest.raises(UserError, match=re.escape(message)):
        compare({"net": {"model": net, **variant}}, task, **study)


def lucky(seed, idle=0.0):
    """Every setting is equally good, and a run that is lucky on its validation rows is as lucky on its test rows."""
    loss = np.random.default_rng([seed, int(idle * 1e6)]).lognormal(0, 0.1)
    return {"loss": loss, "val_loss": loss}


def test_a_race_gives_poor_trials_few_replicates_and_the_reported_ones_do_not_share_its_luck(capsys):
    variants = {"plain": {"run": lucky}, "searched": {"run": lucky, "tune": {"idle": {"uniform": [0, 1]}}}}
    result = compare(variants, replicates=64, **REPORTED)
    assert result.trials.replicates.value_counts().to_dict() == {2: 48, 8: 12, 32: 4}
    assert "64 trials raced in 320 runs, then 64 replicates" in capsys.readouterr().out
    seeds = [Seeds(0, replicate).integer("weights") for replicate in range(64)]
    expected = [lucky(seed, **result.chosen["searched"])["loss"] for seed in seeds]
    assert scores(result, "searched", "loss") == pytest.approx(expected, rel=1e-6)
    (winner,) = result.trials.query("chosen > 0").itertuples()
    raced = [Seeds(0, FIRST_RACED + replicate).integer("weights") for replicate in range(32)]
    assert not set(raced) & set(seeds)
    assert winner.score == pytest.approx(np.mean([lucky(seed, **result.chosen["searched"])["loss"] for seed in raced]))


def test_test_rows_never_choose():
    x, y = task(np.random.default_rng(0), 150)
    data = {"task": "arrays", "inputs": x[:100], "targets": y[:100], "test_inputs": x[100:]}
    tune = {"factor": {"uniform": [-3, 3]}}
    true, opposite = (
        compare({"own": shrunk}, data | {"test_targets": sign * y[100:]}, tune=tune, trials=8) for sign in (1, -1)
    )
    assert true.trials.equals(opposite.trials)
    assert true.chosen["own"]["factor"] > 0
    assert scores(true, "own") != scores(opposite, "own")


def test_a_race_goes_by_a_goal_and_by_a_metric_that_asks_for_the_model():
    def size(predicted, target, model):
        return sum(weight.square().sum().item() for weight in model.parameters())

    study = {"training": {"steps": 200, "eval_every": 20, "optimizer": "adamw", "lr": 0.02}, "replicates": 2}
    metrics = {
        "size": {"function": size, "higher_is_better": False},
        "soon": {"steps_until": {"mse": 1.0, "train_mse": 0.5}},
    }
    by_size = compare(
        {"net": net},
        task,
        metrics=metrics,
        compare={"tune_metric": "size"},
        tune={"weight_decay": [0.01, 5.0]},
        **study,
    )
    assert by_size.chosen["net"] == {"weight_decay": 5.0}
    study["replicates"] = 4
    by_goal = compare(
        {"net": net}, task, metrics=metrics, compare={"metric": "soon"}, tune={"lr": [1e-5, 0.03]}, **study
    )
    assert by_goal.chosen["net"] == {"lr": 0.03}
    assert by_goal.trials.score[0] == 220


def marked(seed, rate=0.1, decay=0.0):
    weight, target = torch.zeros(3, requires_grad=True), torch.randn(3)
    optimizer = torch.optim.Adam([weight], rate, weight_decay=decay)

    @nofluke.step
    def step():
        optimizer.zero_grad()
        (loss := (weight - target).square().mean()).backward()
        optimizer.step()
        return loss.detach()

    loss = [step() for _ in range(30)][-1].item()
    return {"loss": loss, "val_loss": loss}


@pytest.mark.parametrize("kind", ["model", "run"])
def test_trials_that_share_lanes_score_as_they_do_alone(kind, monkeypatch, tmp_path):
    def noting(machines, programs, stretches, replicates):
        (tmp_path / str(len(replicates))).touch()
        return run(machines, programs, stretches, replicates)

    run = Machines.run
    monkeypatch.setattr(Machines, "run", noting)
    shares = {"uniform": [0.1, 0.5]}
    if kind == "model":
        variant, study = {"model": net}, {"data": task, "training": {"steps": 50, "optimizer": "adamw"}}
        tune = RATES | dict.fromkeys(["beta1", "dropout", "weight_decay", "clip", "warmup"], shares)
    else:
        variant, study, tune = {"run": marked}, REPORTED, {"rate": shares, "decay": shares}
    study = study | {"tune": tune, "trials": 8, "replicates": 2}
    together = compare({"own": variant}, **study)
    assert (tmp_path / "16").exists()
    assert together.trials.equals(compare({"own": variant | {"training": {"group": 1}}}, **study).trials)


def test_trials_in_one_group_may_not_load_each_others_files(tmp_path):
    def resuming(seed, rate=0.1):
        checkpoint = tmp_path / f"{seed}.txt"
        if not checkpoint.exists():
            checkpoint.write_text(str(marked(seed, rate)["loss"]))
        return dict.fromkeys(["loss", "val_loss"], float(checkpoint.read_text()))

    with pytest.raises(UserError, match="which other replicates save too"):
        compare({"own": {"run": resuming}}, tune={"rate": [0.1, 0.2, 0.3]}, workers=1, **REPORTED)


def test_further_looks_keep_the_choice_and_run_no_second_race():
    variants = {"plain": {"run": lucky}, "searched": {"run": lucky, "tune": {"idle": {"uniform": [0, 1]}}}}
    once, doubled = (compare(variants, trials=8, **REPORTED, **more) for more in ({}, {"max_replicates": 16}))
    assert len(scores(doubled, "searched", "loss")) > 4
    assert scores(doubled, "searched", "loss")[:4] == scores(once, "searched", "loss")
    assert doubled.trials.drop(columns="chosen").equals(once.trials.drop(columns="chosen"))


def test_each_task_of_a_suite_has_its_own_search():
    suite = {"narrow": {"options": {"width": 1}}, "wide": {"options": {"width": 10}}}
    result = compare({"own": {"run": bowl}}, suite=suite, tune={"rate": [0.001, 0.01]}, **REPORTED)
    assert result.chosen == {"narrow": {"own": {"rate": 0.01}}, "wide": {"own": {"rate": 0.001}}}
    assert result.trials.task.tolist() == ["narrow", "narrow", "wide", "wide"]
    assert "On wide, of 2 trials, own chose rate=0.001." in " ".join(repr(result).split())


def test_trials_that_diverge_lose_and_a_search_of_one_trial_is_described():
    def fragile(seed, rate):
        return dict.fromkeys(["loss", "val_loss"], np.inf if rate > 1 else 2 - rate + seed % 5)

    rates = {"some": [0.5, 1, 2], "all": [2, 3], "one": [1]}
    result = compare({name: {"run": fragile, "tune": {"rate": own}} for name, own in rates.items()}, **REPORTED)
    assert result.chosen["some"] == result.chosen["one"] == {"rate": 1}
    assert result.trials.query("variant == 'some'").diverged.tolist() == [0, 0, 2]
    assert "tuning_rate" in result.html()
