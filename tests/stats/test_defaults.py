"""Studies whose verdicts must be right with no special settings."""

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from sklearn.metrics import roc_auc_score
from sklearn.svm import LinearSVC

import nofluke
from nofluke.config.objects import PythonObject
from nofluke.data.function_task import FunctionTask
from nofluke.data.task import sample_replicate
from nofluke.report import tables, words


def line(rng, rows, inputs=1.0, targets=1.0):
    x = rng.normal(size=(rows, 3))
    return x * [inputs, 1, 1 / inputs], (x @ [1, 2, 3] + 0.1 * rng.normal(size=rows)) * targets


def own_seed(rng, rows):
    return line(np.random.default_rng(0), rows)


def same_rows_shuffled(rng, rows):
    order = rng.permutation(rows)
    return tuple(part[order] for part in line(np.random.default_rng(rows), rows))


def modular(rng, rows, base=13):
    x = rng.integers(base, size=(rows, 2))
    return x, x.sum(1) % base


def rare_class(rng, rows):
    x = rng.normal(size=(rows, 3))
    return x, x[:, 0] + rng.normal(size=rows) > 2


def descent(train, test_inputs, seed, lr=1e-4, epochs=1, momentum=7):
    assert momentum == 7
    weights = np.zeros(3)
    for _ in range(epochs):
        weights -= lr * train[0].T @ (train[0] @ weights - train[1]) / len(train[1])
    return test_inputs @ weights


def zero(train, test_inputs, seed):
    return np.zeros(len(test_inputs))


NEAREST = {"model": "sklearn.neighbors:KNeighborsClassifier", "options": {"n_neighbors": 1}}


def results_of(task, variants, **study):
    data = {"train_rows": 100, "test_rows": 100} | task
    return nofluke.compare(variants, data, replicates=8, workers=1, **study)._results


@settings(max_examples=4)
@given(st.integers(-6, 6), st.integers(-15, 15))
@example(5, -8)
def test_units_change_no_verdict(inputs, targets):
    def effects(**units):
        variants = {"linear": {"model": "linear"}, "zero": {"model": zero}}
        study = results_of({"task": line, **units}, variants).study
        return [each.verdict for each in study.comparisons], [each.effect for each in study.comparisons]

    plain, scaled = effects(), effects(inputs=10.0**inputs, targets=10.0**targets)
    assert (scaled[0], scaled[1]) == (plain[0], pytest.approx(plain[1], abs=1e-4))


def own_seed_shuffled(rng, rows):
    order = rng.permutation(rows)
    return tuple(part[order] for part in own_seed(rng, rows))


@pytest.mark.parametrize("task", [own_seed, own_seed_shuffled])
def test_a_task_whose_test_rows_are_its_training_rows_is_refused(task):
    with pytest.raises(nofluke.UserError, match="test rows are its training rows"):
        results_of({"task": task}, {"linear": {"model": "linear"}})


def test_the_same_rows_in_every_replicate_are_one_fixed_split():
    task = {"task": same_rows_shuffled, "test_rows": 50}
    assert results_of(task, {"linear": {"model": "linear"}}).study.design == "fixed"


def test_a_finite_task_is_also_scored_on_unseen_rows():
    study = results_of({"task": modular, "classes": 13, "train_rows": 200}, {"near": NEAREST}).study
    scores = study.flat_metrics("near")
    assert study.seen_share == pytest.approx(1 - (1 - 1 / 169) ** 200, abs=0.04)
    assert (scores["accuracy"], scores["unseen_accuracy"]) == pytest.approx((study.seen_share, 0), abs=0.01)
    assert "On unseen rows" in tables.summary(study).header


def test_a_tiny_task_that_repeats_by_chance_is_run_and_says_so():
    study = results_of({"task": modular, "classes": 2, "base": 2}, {"near": NEAREST}).study
    assert any("cannot tell learning from memory" in each for each in words.answer(study))


def test_a_studys_training_and_tuning_reach_a_functions_arguments():
    settings = {"training": {"epochs": 50}, "tune": {"lr": [0.001, 0.3]}}
    own = results_of({"task": line}, {"own": {"model": descent}}, **settings)
    assert own.study.variants["own"].tuning.best.setting == {"options.lr": 0.3}
    assert own.scores["own"]["mse"].max() < 0.02


def test_a_classifier_with_no_probabilities_is_ranked_by_its_decision_function():
    task, variants = {"task": rare_class, "classes": 2}, {"svm": {"model": "sklearn.svm:LinearSVC"}}
    scores = results_of(task, variants, metrics={"roc_auc": {}}).scores["svm"]
    same_task = FunctionTask(function=PythonObject(rare_class, "task"), classes=2, train_rows=100, test_rows=100)
    splits = sample_replicate(same_task, 0, 0, 8)
    svm, test = LinearSVC().fit(splits["train"].inputs, splits["train"].targets), splits["test"]
    assert scores["roc_auc"][0] == pytest.approx(roc_auc_score(test.targets, svm.decision_function(test.inputs)))
    assert scores["accuracy"][0] == pytest.approx(svm.score(test.inputs, test.targets))


def test_only_a_variant_that_beats_both_baselines_beats_guessing():
    study = nofluke.compare({"line": "linear", "zero": zero}, line, replicates=8, workers=1)._results.study
    assert study.comparison("zero", "random_guess").verdict == "better"
    assert [study.beats_guessing(name) for name in ("line", "zero")] == [True, False]
