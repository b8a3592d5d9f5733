import numpy as np
import pytest
from sklearn import metrics

from nofluke.data.rows import Rows, TaskMetadata
from nofluke.stats.baselines import baselines
from nofluke.stats.metrics import FOR_CLASSES, FOR_NUMBERS, Scorer
from nofluke.studies.positional.task import Teacher

RNG = np.random.default_rng(0)


def test_regression_metrics_are_scikit_learns():
    target, predicted = RNG.normal(size=(2, 50))
    references = {"mse": metrics.mean_squared_error, "rmse": metrics.root_mean_squared_error}
    for name, reference in (references | {"mae": metrics.mean_absolute_error, "r2": metrics.r2_score}).items():
        assert FOR_NUMBERS[name].score(predicted, target) == pytest.approx(reference(target, predicted))


@pytest.mark.parametrize("classes", [2, 4])
def test_classification_metrics_are_scikit_learns(classes):
    target, predicted = RNG.integers(classes, size=80), RNG.dirichlet(np.ones(classes), 80)
    ranked = predicted[:, 1] if classes == 2 else predicted
    assert {name: each.score(predicted, target) for name, each in FOR_CLASSES.items()} == pytest.approx(
        {
            "accuracy": metrics.accuracy_score(target, predicted.argmax(1)),
            "balanced_accuracy": metrics.balanced_accuracy_score(target, predicted.argmax(1)),
            "log_loss": metrics.log_loss(target, predicted),
            "roc_auc": metrics.roc_auc_score(target, ranked, multi_class="ovr"),
            "average_precision": metrics.average_precision_score(target, ranked),
        }
    )


def whole_rows(predicted, target, mask, within):
    return ((np.abs(predicted - target) < within) | ~mask).all(axis=1).mean()


def test_metrics_see_only_scored_targets_unless_they_ask_for_the_mask():
    scorer = Scorer(
        Teacher(), {"whole": {"function": f"{__name__}:whole_rows", "higher_is_better": True, "within": 0.5}}
    )
    rows = Rows(np.zeros((2, 2)), np.zeros((2, 2)), np.array([[True, False], [True, True]]))
    arguments = (np.array([[0.0, 9], [0, 3]]), rows.targets, rows.scored(classes=False))
    assert (scorer.score("mse", *arguments), scorer.score("whole", *arguments)) == (3, 0.5)


def test_baselines_use_training_targets_alone():
    train, test = Rows(None, np.array([1.0, 2, 9])), Rows(None, np.full(300, 100.0))
    for metric, centre in [("mse", 4), ("mae", 2)]:
        guesses = baselines(Teacher(), TaskMetadata(), FOR_NUMBERS[metric])
        assert set(guesses["constant"](train, test, RNG)) == {centre}
        assert set(guesses["random_guess"](train, test, RNG)) == {1, 2, 9}


def test_baselines_reach_longer_sequences_and_skip_unscored_positions():
    train, longer = Rows(None, np.array([[-1, 2, 2, 1]])), Rows(None, np.zeros((50, 9), dtype=int))
    guesses = baselines(Teacher(), TaskMetadata(labels=[0, 1, 2]), FOR_CLASSES["accuracy"])
    assert guesses["constant"](train, longer, RNG)[7, 8] == pytest.approx([0, 1 / 3, 2 / 3])
    assert set(guesses["random_guess"](train, longer, RNG).argmax(-1).ravel()) == {1, 2}
