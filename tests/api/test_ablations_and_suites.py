"""Checked against statsmodels' regression, SciPy and autorank."""

import numpy as np
import pandas as pd
import pytest
from projects import SOURCES, Project, stages
from scipy import stats

import nofluke
from nofluke.stats.ablations import ablation
from nofluke.stats.intervals import Scale
from nofluke.stats.sampling import INDEPENDENT


def noise(rng, rows, size=1.0):
    return rng.normal(size=(rows, 1)), size * rng.normal(size=rows)


def offset(train, test_inputs, seed, a=0, b=0, c="x"):
    return np.full(len(test_inputs), 10 + 10 * a + 30 * a * b)


def test_effects_are_those_of_a_factorial_regression():
    from statsmodels.formula.api import ols

    settings = [{"a": a, "b": b, "c": c} for a in (0, 1) for b in (0, 1) for c in (0, 1)]
    scores = np.random.default_rng(0).normal(size=(8, 30)) + [
        [each["a"] - 2 * each["a"] * each["b"]] for each in settings
    ]
    found = ablation(settings, list(scores), Scale(higher_is_better=True, ratio=False), 0, INDEPENDENT)
    centred = pd.DataFrame(settings) - 0.5
    by_replicate = pd.DataFrame([ols("y ~ a * b * c", centred.assign(y=each)).fit().params for each in scores.T])
    assert len(found.effects) == 6
    for effect in found.effects:
        values = by_replicate[":".join(effect.changes)]
        low, high = stats.ttest_1samp(values, 0).confidence_interval(1 - 0.05 / 6)
        assert effect.effect == pytest.approx(values.mean())
        assert effect.low <= low + 1e-9 and high - 1e-9 <= effect.high < high + 0.2 * (high - low)
    assert found.ranking == np.argsort(-scores.mean(1)).tolist()


def test_a_study_of_one_sweep_ranks_its_combinations():
    sweep = {"a": [0, 1], "b": [0, 1], "c": ["x", "y"]}
    result = nofluke.compare(
        {"own": {"model": offset, "sweep": sweep}}, noise, replicates=8, compare={"metric": "mae", "margin": 0.01}
    )
    effects = result.effects.set_index("change")
    assert np.exp(effects["effect"][["options.a=1", "options.a=1 and options.b=1"]]).tolist() == pytest.approx(
        [10**0.5, 2.5], 0.01
    )
    assert effects["verdict"]["options.c=y"] == "equivalent"
    assert (len(result.sweeps), result.contenders) == (64, ["own_1", "own_2", "own_3", "own_4"])
    assert 'alt="ablation_own"' in result.html()
    assert result.load("own_8").predict(np.zeros((1, 1))) == [50]


def test_a_suites_verdict_is_autoranks():
    from autorank import autorank

    def erring(train, test_inputs, seed, error=0.0):
        return test_inputs[:, 0] * 0 + error * np.sin(train[1].std() * 50) + error

    def accuracy(predicted, target):
        return 1 - np.abs(predicted - target).mean() / 100

    variants = {"old": erring, "new": {"model": erring, "options": {"error": 1.0}}}
    suite = {f"task_{n}": {"task": noise, "size": 1 + n / 3} for n in range(10)}
    metrics = {"accuracy": {"function": accuracy, "higher_is_better": True}}
    result = nofluke.compare(variants, suite=suite, metrics=metrics, compare={"metric": "accuracy"}, replicates=3)
    means = result.scores.pivot_table("accuracy", "task", "variant")[["old", "new"]]
    published = autorank(means, force_mode="parametric")
    [ours] = result.verdicts.query("task == '(all)' and against == 'old'").itertuples()
    assert (published.omnibus, published.pvalue < 0.05, published.rankdf["mean"].idxmax()) == ("ttest", True, "old")
    assert (ours.verdict, ours.effect) == ("worse", pytest.approx((means["new"] - means["old"]).mean(), 1e-4))
    assert published.pvalue <= ours.p_adjusted < 0.05
    assert list(result.tasks) == list(suite)
    assert "10 tasks, each with 3 replicates" in repr(result)


SUITE = """\
studies:
  line:
    data: {task: teacher, train_rows: 60, test_rows: 100}
    replicates: 6
    suite:
      narrow: {data: {features: 3}}
      wide: {data: {features: 9}, metrics: {mae: {}}, compare: {metric: mae}}
variants:
  ridge: {study: line, model: "ridge.py:fit_predict"}
  nearest: {study: line, model: "nearest.py:fit_predict"}
"""


def test_a_suite_in_a_project_trains_only_what_is_new(tmp_path):
    project = Project.create(tmp_path, SUITE, SOURCES)
    assert "nearest on wide: 6 replicates" in project.nofluke("run")
    assert project.metrics("line", "ridge")["mean_rank"] == 1
    assert {"nearest", "nearest on wide"} <= project.runs("line").keys()
    assert nofluke.load("wide/ridge", project=project.path).predict(np.zeros((2, 9))).shape == (2,)
    project.commit()

    project.set("studies.line.suite.middle", {"data": {"features": 5}})
    project.set("studies.line.suite.wide", None)
    output = project.nofluke("run")
    assert (stages(output, "train"), output.count("core-seconds")) == ({"train@ridge", "train@nearest"}, 2)
    assert sorted(each.name for each in (project / "runs/line/ridge").iterdir()) == ["middle", "narrow"]
    assert {row["task"] for row in project.table("results/line/verdicts.csv")} == {"(all)", "narrow", "middle"}
    assert "the task wide has gone" in project.nofluke("check", "--base", "HEAD")

    project.set("variants.ridge.options.penalty", 1e4)
    assert "ridge against its committed scores on narrow: worse" in project.dvc("repro")


def test_a_sweep_may_vary_a_setting_that_only_its_own_optimisers_have():
    def sweep(*optimizers):
        variant = {"model": "mlp", "sweep": {"optimizer": list(optimizers), "momentum": [0.0, 0.9]}}
        return nofluke.compare({"net": variant}, noise, training={"steps": 5}, replicates=2, workers=1)

    assert sweep("sgd", "torch.optim:RMSprop").scores["mse"].nunique() >= 12
    with pytest.raises(nofluke.UserError, match="unknown training setting 'momentum'"):
        sweep("adam", "adamw")
