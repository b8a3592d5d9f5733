"""Studies from Python that add replicates until their verdicts are settled."""

import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import Ridge

import nofluke
from nofluke.stats.intervals import Scale, compare

SCORE = {"score": {"higher_is_better": True}}


def noisy(seed, gain=0.0, stream=0, other=0):
    score = gain + np.random.default_rng([seed, stream, other]).normal()
    nofluke.log(1, score=score)
    return {"score": score, "val_score": gain + np.random.default_rng([seed, stream, 99]).normal()}


def arms(**gains):
    return {name: {"run": noisy, "options": {"gain": gains[name], "stream": n}} for n, name in enumerate(gains)}


def run(variants, **study):
    return nofluke.compare(variants, **{"replicates": 8, "max_replicates": 256, "metrics": SCORE, "workers": 1} | study)


def counts(result):
    return result.scores.groupby("variant").size().to_dict()


def text(result):
    return " ".join(repr(result).split())


def test_only_open_comparisons_get_more_replicates_and_none_is_trained_twice(capsys):
    result = run(arms(base=0, clear=20, slight=0.7))
    used = counts(result)
    assert used["clear"] == 8 < used["slight"] == used["base"] < 256
    assert list(result.verdicts.verdict) == ["better", "better"]
    assert f"slight: {used['slight']} replicates ({used['slight'] // 2} trained before)" in capsys.readouterr().out

    at_once = run(arms(base=0, clear=20, slight=0.7), replicates=used["base"], max_replicates=None).scores
    pd.testing.assert_frame_equal(
        result.scores, at_once.query("variant != 'clear' or replicate < 8").reset_index(drop=True)
    )
    scores = {name: rows.score.to_numpy() for name, rows in result.scores.groupby("variant")}
    for _, found in result.verdicts.iterrows():
        ours = scores[found.variant]  # two comparisons, at six looks each
        expected = compare(ours, scores["base"][: len(ours)], Scale(higher_is_better=True, ratio=False), family=12)
        assert_allclose([found.low, found.high], [expected.low, expected.high], rtol=1e-5)
    assert "allow for looks at 8, 16, 32, 64, 128 and 256 replicates" in text(result)
    assert result.replicate_curves.groupby("variant").size().to_dict() == used
    assert "Replicates" in result.html()


def test_the_advised_limit_settles_an_inconclusive_verdict():
    single = run(arms(base=0, slight=1.2), replicates=16, max_replicates=None)
    assert list(single.verdicts.verdict) == ["inconclusive"]
    limit = int(text(single).partition("set `max_replicates: ")[2].partition("`")[0])
    assert f"up to {2 * (limit - 16):,} more runs, or about" in text(single)
    assert list(run(arms(base=0, slight=1.2), replicates=16, max_replicates=limit).verdicts.verdict) == ["better"]


def test_equal_variants_end_with_a_reason_and_a_margin_that_calls_it_a_tie():
    result = run(arms(base=0, same=0))
    assert list(result.verdicts.verdict) == ["inconclusive"]
    assert "same against base stopped early" in text(result) or "is still open at `max_replicates`" in text(result)
    margin = float(text(result).partition("a `margin` of ")[2].split()[0])
    assert list(run(arms(base=0, same=0), compare={"margin": margin}).verdicts.verdict) == ["equivalent"]


def test_claims_effects_and_each_task_ask_for_their_own_replicates():
    claimed = run(arms(base=0, one=20, two=20.5, idle=20), claims={"ahead": {"variant": "two", "beats": "one"}})
    assert claimed.claims == {"ahead": "holds"}
    assert counts(claimed)["base"] == counts(claimed)["idle"] == 8 < counts(claimed)["one"]

    swept = run(
        arms(base=0, far=20) | {"grid": {"run": noisy, "sweep": {"gain": [0, 0.5], "other": [0, 1]}}}, max_replicates=32
    )
    assert (set(counts(swept).values()), len(swept.sweeps)) == ({8}, 4 * 32)

    def on_task(seed, size, sign):
        return noisy(seed, gain=size * sign, stream=sign)

    variants = {name: {"run": on_task, "options": {"sign": sign}} for sign, name in enumerate(["base", "new"])}
    suite = run(variants, suite={"easy": {"options": {"size": 20}}, "hard": {"options": {"size": 0.7}}})
    assert counts(suite.tasks["easy"])["new"] == 8 < counts(suite.tasks["hard"])["new"]
    assert "2 tasks, each with 8 to" in suite.html()


def test_a_search_chooses_once():
    variants = arms(base=0) | {"tuned": {"run": noisy, "options": {"stream": 5}, "tune": {"gain": [0.5, 0.55, 0.6]}}}
    grown, first = (run(variants, compare={"tune_metric": "val_score"}, max_replicates=most) for most in (256, None))
    assert counts(grown)["tuned"] > 8
    assert grown.chosen == first.chosen


def test_a_command_that_diverges_is_extended():
    script = "import json, random, sys; random.seed(sys.argv[1]); x = random.gauss(0, 1); "
    script += "print(json.dumps({'score': x if x < 1 else None}))"
    result = run(
        arms(base=0, far=20) | {"script": {"command": [sys.executable, "-c", script, "{seed}"]}}, max_replicates=20
    )
    assert counts(result) == {"base": 16, "far": 8, "script": 16}
    assert np.isfinite(result.scores.score).all()
    assert "of 16 replicates, and each is given the worst score" in text(result)


def line(rng, rows):
    x = rng.normal(size=(rows, 4))
    return x, x.sum(1) + rng.normal(size=rows)


def mean_of_targets(train, test_inputs, seed):
    return np.full(len(test_inputs), train[1].mean() + 30)


def test_models_grow_with_fresh_rows_and_every_replicate_loads():
    variants = {"ridge": Ridge(0.1), "net": {"model": "mlp", "options": {"hidden": [4]}}, "poor": mean_of_targets}
    study = {"data": {"task": line, "train_rows": 30, "test_rows": 30}, "training": {"steps": 60, "lr": 0.03}}
    result = nofluke.compare(variants, **study, replicates=4, max_replicates=16)
    assert counts(result) == {"ridge": 16, "net": 16, "poor": 4, "constant": 16, "random_guess": 16}
    at_once = nofluke.compare(variants, **study, replicates=16)
    pd.testing.assert_frame_equal(result.scores.query("variant == 'net'"), at_once.scores.query("variant == 'net'"))
    inputs = np.ones((1, 4))
    assert result.load("net", 15).predict(inputs) == at_once.load("net", 15).predict(inputs)
    with pytest.raises(nofluke.UserError, match="they run from 0 to 3"):
        result.load("poor", 4)
    assert "predicted" in result.html()


def table(rows):
    x, y = line(np.random.default_rng(0), rows)
    return pd.DataFrame(x).add_prefix("x").assign(y=y, day=pd.date_range("2020", periods=rows))


def columns(*chosen):
    def fit_predict(train, test_inputs, seed):
        x, y = train if isinstance(train, tuple) else (train.filter(like="x").to_numpy(), train.y)
        test = test_inputs if isinstance(train, tuple) else test_inputs.filter(like="x").to_numpy()
        noise = np.random.default_rng(seed).normal(0, 0.05, len(test))
        return Ridge().fit(x[:, chosen], y).predict(test[:, chosen]) + noise

    return fit_predict


X, Y = line(np.random.default_rng(0), 160)
FIXED = {"task": "arrays", "inputs": X[:80], "targets": Y[:80], "test_inputs": X[80:], "test_targets": Y[80:]}


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        ({"data": FIXED}, "more replicates cannot make up for so few test rows"),
        ({"data": table(120).drop(columns="day"), "target": "y"}, "more splits of the same rows would add little"),
        ({"data": table(400), "target": "y", "time": "day"}, "more rolling origins only cut the same span"),
    ],
)
def test_it_stops_early_where_more_replicates_cannot_help(data, reason):
    variants = {"left": columns(0, 1, 2), "right": columns(1, 2, 3)}
    result = nofluke.compare(variants, **data, replicates=8, max_replicates=4096, compare={"baselines": []}, workers=1)
    assert reason in text(result)
    assert counts(result)["right"] <= 64


@pytest.mark.parametrize("study", [{"replicates": 1}, {"replicates": 64, "max_replicates": 32}])
def test_a_limit_that_cannot_be_doubled_up_to_is_refused(study):
    with pytest.raises(nofluke.UserError, match="max_replicates: the study starts with `replicates`"):
        run(arms(base=0, other=1), **study)
