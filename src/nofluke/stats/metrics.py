"""The standard metrics, and the set of scores that a study keeps."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Literal

import numpy as np
from pydantic import ConfigDict

from nofluke.config.imports import accepted, load, option_names, user_code
from nofluke.config.settings import Positive, Settings, located
from nofluke.data.rows import Array
from nofluke.data.task import Metric, Task
from nofluke.errors import UserError, unknown


def mse(predicted: Array, target: Array) -> float:
    return float(np.mean((predicted - target) ** 2))


def r2(predicted: Array, target: Array) -> float:
    from sklearn.metrics import r2_score

    return r2_score(target.ravel(), predicted.ravel()) if np.ptp(target) else np.nan


def balanced_accuracy(predicted: Array, target: Array) -> float:
    """The mean recall of the classes that are present."""
    from sklearn.metrics import recall_score

    return recall_score(target.ravel(), predicted.argmax(-1).ravel(), labels=np.unique(target), average="macro")


def log_loss(predicted: Array, target: Array) -> float:
    chosen = np.take_along_axis(predicted, target[..., None], axis=-1)
    return float(-np.log(chosen.clip(min=1e-15)).mean())


def _ranking(name: str, predicted: Array, target: Array) -> float:
    """For the second of two classes, or else averaged over the classes present, each against the rest."""
    from sklearn import metrics

    present = np.unique(target)
    if len(present) < 2:
        return np.nan
    classes = [1] if predicted.shape[-1] == 2 else present
    score = getattr(metrics, name)
    return float(np.mean([score(target.ravel() == each, predicted[..., each].ravel()) for each in classes]))


_share = partial(Metric, higher_is_better=True, scale="difference")
FOR_NUMBERS = {
    "mse": Metric(mse),
    "rmse": Metric(lambda predicted, target: mse(predicted, target) ** 0.5, floor=1e-6),
    "mae": Metric(lambda predicted, target: np.abs(predicted - target).mean(), floor=1e-6, constant="median"),
    "r2": _share(r2),
    "relative_error": Metric(
        lambda predicted, target: np.linalg.norm(predicted - target) / np.linalg.norm(target), floor=1e-6
    ),
}
FOR_CLASSES = {
    "accuracy": _share(lambda predicted, target: np.mean(predicted.argmax(-1) == target)),
    "balanced_accuracy": _share(balanced_accuracy),
    "log_loss": Metric(log_loss, floor=1e-6),
    "roc_auc": _share(partial(_ranking, "roc_auc_score")),
    "average_precision": _share(partial(_ranking, "average_precision_score")),
}


class MetricSettings(Settings):
    """An entry of a study's `metrics`. Its other keys are passed to the metric's function."""

    model_config = ConfigDict(extra="allow")

    function: str | None = None
    higher_is_better: bool | None = None
    scale: Literal["ratio", "difference"] | None = None
    floor: Positive | None = None


class Scorer:
    """Scores every metric of a study on each of its sets of rows."""

    def __init__(self, task: Task, settings: dict[str, dict[str, Any]], further_sets: Sequence[str] = ()) -> None:
        standard = FOR_CLASSES if task.is_classification() else FOR_NUMBERS
        self.metrics = {name: standard[name] for name in task.standard_metrics()} | task.own_metrics()
        self.imports: list[str] = []
        for name, given in settings.items():
            with located(name):
                self.metrics[name] = self._configured(name, MetricSettings.model_validate(given), standard)
        # The test set's scores go by the metric's name alone.
        self.columns = {
            name if rows == "test" else f"{rows}_{name}": (rows, name)
            for rows in ["test", *task.test_sets(), *further_sets, "train"]
            for name in self.metrics
        }

    def test_columns(self) -> list[str]:
        return [column for column, (rows, _) in self.columns.items() if rows != "train"]

    def metric(self, column: str) -> Metric:
        return self.metrics[self.columns[column][1]]

    def score(self, name: str, predicted: Array, target: Array, scored: Array) -> float:
        """A metric sees only the scored targets, unless it asks for a `mask` of them."""
        function = self.metrics[name].score
        predicted = predicted.astype(np.float64)
        target = target.astype(np.float64) if target.dtype.kind == "f" else target
        mask = accepted(function, mask=scored)
        if not mask and not scored.all():
            predicted, target = predicted[scored], target[scored]
        with user_code(f"the metric {name}"), np.errstate(all="ignore"):
            return float(function(predicted, target, **mask))

    def _configured(self, name: str, given: MetricSettings, standard: dict[str, Metric]) -> Metric:
        known = standard | self.metrics
        if name in ("variant", "replicate", "replicates", "diverged") or name.endswith(("_low", "_high")):
            raise UserError("the results use this name for something else, so choose another")
        if given.function:
            if given.higher_is_better is None:
                raise UserError("say which way is better, with `higher_is_better: true` or `false`")
            self.imports.append(given.function)
            metric = Metric(load(given.function), scale="difference" if given.higher_is_better else "ratio")
        elif name in known:
            metric = known[name]
        else:
            raise UserError(f"{unknown('metric', name, known)}; or give a `function`")
        options = given.model_extra or {}
        option_names(metric.score, options, positional=2)
        declared = given.model_dump(include={"higher_is_better", "scale", "floor"}, exclude_none=True)
        return replace(metric, score=partial(metric.score, **options), **declared)
