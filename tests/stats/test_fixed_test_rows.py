"""A test set that all replicates share is a sample too."""

import numpy as np
import pytest
import scipy.stats
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.metrics import average_precision_score, roc_auc_score
from sklearn.pipeline import make_pipeline

import nofluke
from benchmarks import calibration, one_test_set
from nofluke.stats import ranking
from nofluke.stats.intervals import compare
from nofluke.stats.jackknife import in_halves, rows_error
from nofluke.stats.revisions import changes

RNG = np.random.default_rng(3)
X = RNG.normal(size=(1080, 4))
Y = X.sum(1) + RNG.normal(size=1080)
AS_DIFFERENCE = {"mse": {"scale": "difference"}}


def fixed(targets=Y, rows=80):
    test = {"test_inputs": X[:rows], "test_targets": targets[:rows]}
    return {"task": "arrays", "inputs": X[rows:], "targets": targets[rows:], **test}


def seeing(columns, model=LinearRegression):
    return make_pipeline(make_column_transformer(("passthrough", columns)), model())


def errors_of(columns, rows=80):
    return (seeing(columns).fit(X[rows:], Y[rows:]).predict(X[:rows]) - Y[:rows]) ** 2


def halves(model=LinearRegression):
    return {"left": seeing([0, 1], model), "right": seeing([2, 3], model)}


def run(variants, data=None, **study):
    return nofluke.compare(variants, data, **{"replicates": 8, "workers": 1} | study)


def test_without_seeds_the_interval_is_that_of_a_paired_test_over_the_rows():
    result = run(halves(), fixed(), metrics=AS_DIFFERENCE)
    found, paired = result.verdicts.iloc[0], scipy.stats.ttest_rel(errors_of([2, 3]), errors_of([0, 1]))
    low, high = paired.confidence_interval()
    assert found.verdict == "inconclusive"
    assert 1 <= (found.high - found.low) / (high - low) < 1.15
    assert "It takes more test rows" in repr(result)
    assert "seeds alone" not in repr(result) + result.html()
    own = result._results.study.variants["left"].estimates["mse"]
    assert own.high - own.low == pytest.approx(2 * 1.99 * scipy.stats.sem(errors_of([0, 1])), rel=0.2)


def test_rows_that_are_the_whole_task_have_no_luck():
    result = run(halves(), fixed(), compare={"test_rows": "whole_task"})
    assert result.verdicts.verdict.iloc[0] in ("better", "worse")
    assert "the whole task" in repr(result)


def test_a_finite_tasks_own_sets_are_the_whole_task_unless_the_study_says_otherwise():
    def finite(split):
        return (X[:80], Y[:80]) if split == "test" else (X[80:], Y[80:])

    verdicts = [run(halves(), finite, compare=own).verdicts.verdict.iloc[0] for own in ({}, {"test_rows": "sample"})]
    assert [verdict == "inconclusive" for verdict in verdicts] == [False, True]


def test_one_odd_row_does_not_hide_a_large_gain():
    targets = np.r_[X[0].sum() + 2, X[1:].sum(1)]
    assert "beats guessing" in repr(run({"line": LinearRegression}, fixed(targets + 0.3 * (Y - X.sum(1)), rows=40)))


def test_a_metric_that_is_no_mean_agrees_with_the_bootstrap():
    labels, variants = (Y > 0).astype(int), halves(LogisticRegression)
    result = run(variants, fixed(labels), metrics={"roc_auc": {}}, compare={"metric": "roc_auc"}, replicates=2)
    left, right = (model.fit(X[80:], labels[80:]).decision_function(X[:80]) for model in variants.values())
    draws = np.random.default_rng(0).integers(80, size=(300, 80))
    spread = np.std([roc_auc_score(labels[own], right[own]) - roc_auc_score(labels[own], left[own]) for own in draws])
    found = result.verdicts.iloc[0]
    assert found.high - found.low == pytest.approx(2 * 2 * spread, rel=0.3)


def test_a_score_that_rests_on_one_row_has_no_interval():
    labels = np.r_[1, np.zeros(79), Y[80:] > 0].astype(int)
    study = {"metrics": {"roc_auc": {}}, "compare": {"metric": "roc_auc"}, "replicates": 2}
    found = run(halves(LogisticRegression), fixed(labels), **study).verdicts.iloc[0]
    assert (found.verdict, found.low) == ("inconclusive", None)


def test_copies_of_a_test_row_count_once():
    copied = fixed() | {"test_inputs": np.tile(X[:80], (10, 1)), "test_targets": np.tile(Y[:80], 10)}
    once, often = (run(halves(), data, replicates=2).verdicts.iloc[0] for data in (fixed(), copied))
    assert (often.low, often.high) == pytest.approx((once.low, once.high), rel=1e-4)


@pytest.mark.parametrize("digits", [1, 8])
def test_ranking_metrics_are_scikit_learns(digits):
    arguments = Y > 1, X[:, 0].round(digits)
    assert ranking.roc_auc(*arguments) == pytest.approx(roc_auc_score(*arguments), rel=1e-12)
    assert ranking.average_precision(*arguments) == pytest.approx(average_precision_score(*arguments), rel=1e-12)


def test_an_ablation_allows_for_the_rows():
    def model(first=0, second=1):
        return seeing([first, second])

    result = run({"grid": {"model": model, "sweep": {"first": [0, 2], "second": [1, 3]}}}, fixed())
    assert set(result.effects.verdict) == {"inconclusive"}


def by_row(seed, columns, whole=False):
    errors = errors_of(columns) + np.random.default_rng([seed, *columns]).normal(0, 0.1, 80)
    return {"mse": errors.mean() if whole else errors}


@pytest.mark.parametrize(("whole", "verdicts"), [(False, ["inconclusive"]), (True, ["better", "worse"])])
def test_a_run_function_may_give_each_rows_score_and_otherwise_the_first_line_says_so(whole, verdicts):
    variants = {str(own): {"run": by_row, "options": {"columns": own, "whole": whole}} for own in ([0, 1], [2, 3])}
    result = run(variants, metrics=AS_DIFFERENCE)
    assert result.verdicts.verdict.iloc[0] in verdicts
    assert ("seeds alone" in repr(result).splitlines()[0], "seeds alone" in result.html()) == (whole, whole)


def test_the_gate_catches_a_regression_and_takes_no_luck_for_a_gain():
    def revision(columns):
        return run({"mine": {"model": lambda columns: seeing(columns), "options": {"columns": columns}}}, fixed())

    whole, left, right = (revision(columns)._results for columns in ([0, 1, 2, 3], [0, 1], [2, 3]))
    assert [changes(left, base, "HEAD")[0].verdict for base in (whole, right)] == ["worse", "inconclusive"]


def test_halves_estimate_the_same_variance_as_the_whole_table():
    _, left_out = one_test_set.accuracies(64, np.random.default_rng(0))
    table = left_out[1] - left_out[0]
    assert rows_error(in_halves(table)).variance == pytest.approx(rows_error(table).variance, rel=0.02)


def test_replicates_are_advised_where_they_would_do_and_rows_where_they_would_not():
    scores, left_out = one_test_set.squared_errors(8, np.random.default_rng(0))
    gain, table = scores[1] - scores[0], left_out[1] - left_out[0]
    error, wobble = rows_error(table).variance ** 0.5, np.resize([1.0, -1.0], 8)
    rows, seeds = (
        compare(gain - gain.mean() + error * added, np.zeros(8), calibration.HIGHER, left_out=table)
        for added in (1, 5 + 10 * wobble)
    )
    assert (rows.needed, rows.needs_rows, rows.rows_factor) == (None, True, 9)
    assert (seeds.needed > 8, seeds.needs_rows) == (True, False)


@pytest.mark.parametrize("draw", [one_test_set.squared_errors, one_test_set.areas_under_roc])
def test_calibration(draw):
    found, ignored = (calibration.fixed_rows(draw, 10, 600, np.random.default_rng(0), own) for own in (True, False))
    assert found["false_findings"] < 0.065
    assert found["power"] > 0.68
    assert ignored["false_findings"] > 0.5
