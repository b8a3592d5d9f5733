"""The standard metrics, and the set of scores that a study keeps."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import partial
from typing import Annotated, Any, Literal, Protocol

import numpy as np
from pydantic import ConfigDict, Field

from nofluke.config.imports import accepted, bound_arguments, load, option_names, user_code
from nofluke.config.objects import Source, unwrapped
from nofluke.config.settings import Positive, Settings, located
from nofluke.data.probabilities import Predictions, Summary, by_class, is_finite, likeliest, of_target
from nofluke.data.rows import Array
from nofluke.data.task import Metric, Task
from nofluke.errors import UserError, unknown


def mse(predicted: Array, target: Array) -> float:
    return float(np.mean((predicted - target) ** 2))


def r2(predicted: Array, target: Array) -> float:
    return 1 - mse(predicted, target) / target.var() if np.ptp(target) else np.nan


def accuracy(predicted: Predictions, target: Array) -> float:
    return float(np.mean(likeliest(predicted) == target))


def balanced_accuracy(predicted: Predictions, target: Array) -> float:
    """The mean recall of the classes that are present."""
    counts, hits = np.bincount(target.ravel()), np.bincount(target.ravel(), (likeliest(predicted) == target).ravel())
    return float(np.mean(hits[counts > 0] / counts[counts > 0]))


def log_loss(predicted: Predictions, target: Array) -> float:
    return float(-np.log(of_target(predicted, target).clip(min=1e-15)).mean())


def _ranking(name: str, predicted: Predictions, target: Array, positive: int | None = None) -> float:
    """For the positive class, which of two is by default the second. Otherwise the mean over the classes present."""
    from sklearn import metrics

    present = np.unique(target)
    if positive is None and not isinstance(predicted, Summary) and predicted.shape[-1] == 2:
        positive = 1
    if len(present) < 2 or (positive is not None and positive not in present):
        return np.nan
    classes = present if positive is None else np.array([positive])
    columns = zip(classes, by_class(predicted, classes), strict=True)
    return float(np.mean([getattr(metrics, name)(target.ravel() == each, column) for each, column in columns]))


_error = partial(Metric, bounds=(0, np.inf))
_share = partial(Metric, higher_is_better=True, scale="difference", bounds=(0, 1))
FOR_NUMBERS = {
    "mse": _error(mse),
    "rmse": _error(lambda predicted, target: mse(predicted, target) ** 0.5, floor=1e-6),
    "mae": _error(lambda predicted, target: np.abs(predicted - target).mean(), floor=1e-6, constant="median"),
    "r2": _share(r2, bounds=(-np.inf, 1)),
    "relative_error": _error(
        lambda predicted, target: np.linalg.norm(predicted - target) / np.linalg.norm(target), floor=1e-6
    ),
}
FOR_CLASSES = {
    "accuracy": _share(accuracy, needs="summary"),
    "balanced_accuracy": _share(balanced_accuracy, needs="summary"),
    "log_loss": _error(log_loss, floor=1e-6, needs="summary"),
    "roc_auc": _share(partial(_ranking, "roc_auc_score"), needs="each class"),
    "average_precision": _share(partial(_ranking, "average_precision_score"), needs="each class"),
}


class MetricSettings(Settings):
    """An entry of a study's `metrics`. Its other keys are passed to the metric's function."""

    model_config = ConfigDict(extra="allow")

    function: Source | None = None
    higher_is_better: bool | None = None
    scale: Literal["ratio", "difference"] | None = None
    floor: Positive | None = None


class Goal(Settings):
    """An entry of `metrics` that counts the steps until some scores are all at least this good."""

    steps_until: Annotated[dict[str, float], Field(min_length=1)]


class Origin(Protocol):
    """Where some predictions came from."""

    def call(self, metric: Callable[..., Any], asked: Collection[str]) -> Any:
        """Call it with the `model`, the `inputs` or both."""


class Scorer:
    """Scores every metric of a study on each of its sets of rows."""

    def __init__(self, task: Task, settings: dict[str, dict[str, Any]], further_sets: Sequence[str] = ()) -> None:
        standard = FOR_CLASSES if task.is_classification() else FOR_NUMBERS
        self.metrics = {name: standard[name] for name in task.standard_metrics()} | task.own_metrics()
        self.imports: list[Source] = []
        self.goals: dict[str, dict[str, float]] = {}
        for name, given in settings.items():
            with located(name):
                check_metric_name(name)
                if "steps_until" in given:
                    self.goals[name] = Goal.model_validate(given).steps_until
                else:
                    self.metrics[name] = self._configured(name, MetricSettings.model_validate(given), standard)
        self._masked = {name for name, metric in self.metrics.items() if accepted(metric.score, mask=None)}
        self._asked = {name: _asked_of_origin(metric) for name, metric in self.metrics.items()}
        # The test set's scores go by the metric's name alone.
        self.columns = {
            name if rows == "test" else f"{rows}_{name}": (rows, name)
            for rows in ["test", *task.test_sets(), *further_sets, "train"]
            for name in self.metrics
        }
        for name, goal in self.goals.items():
            if name in self.columns:
                raise UserError(f"{name}: another score has this name, so choose another")
            without_curves = [*further_sets, *(task.metadata().rollouts if task.test_sets() else [])]
            recorded = [column for column, (rows, _) in self.columns.items() if rows not in without_curves]
            if missing := goal.keys() - set(recorded):
                raise UserError(f"{name}.steps_until: {unknown('metric', min(missing), recorded)}")

    def set_positive_class(self, positive: int | None) -> None:
        """Give that class's index to each metric that asks for `positive`, unless the study sets it there."""
        for name, metric in self.metrics.items():
            asks = accepted(metric.score, positive=positive) and "positive" not in bound_arguments(metric.score)
            if asks and positive is not None:
                self.metrics[name] = replace(metric, score=partial(metric.score, positive=positive))

    def test_columns(self) -> list[str]:
        return [*(column for column, (rows, _) in self.columns.items() if rows != "train"), *self.goals]

    def metric(self, column: str) -> Metric:
        return self.metrics[self.columns[column][1]]

    def needs_model(self, name: str) -> bool:
        return "model" in self._asked.get(name, ())

    def bounds(self, column: str) -> tuple[float, float]:
        if column in self.columns:
            return self.metric(column).bounds
        return (0 if column in self.goals else -np.inf), np.inf

    def scores(
        self,
        rows: str,
        predicted: Predictions,
        target: Array,
        scored: Array,
        origin: Origin | None = None,
        only: Collection[str] | None = None,
    ) -> dict[str, float]:
        """Each metric's on one set: infinite where the predictions are not finite, and NaN where it is undefined."""
        names = [name for name in self.metrics if only is None or name in only]
        if rows == "train" and isinstance(predicted, Summary) and predicted.is_huge:
            names = [name for name in names if self.metrics[name].needs == "summary"]
        if not len(predicted) or not is_finite(predicted, scored):
            return dict.fromkeys(names, np.inf if len(predicted) else np.nan)
        values = {name: self.score(name, predicted, target, scored, origin) for name in names}
        return {name: np.inf if np.isinf(value) else value for name, value in values.items()}

    def score(
        self, name: str, predicted: Predictions, target: Array, scored: Array, origin: Origin | None = None
    ) -> float:
        """A metric sees only the scored targets, unless it asks for a `mask` of them."""
        metric, mask = self.metrics[name], {"mask": scored} if name in self._masked else {}
        if not mask and not scored.all():
            predicted, target = predicted[scored], target[scored]
        if isinstance(predicted, Summary) and metric.needs == "all":
            predicted = predicted.whole()
        predicted = predicted if isinstance(predicted, Summary) else predicted.astype(np.float64)
        target = target.astype(np.float64) if target.dtype.kind == "f" else target
        with user_code(f"the metric {name}"), np.errstate(all="ignore"):
            score = partial(metric.score, predicted, target, **mask)
            value = origin.call(score, self._asked[name]) if origin and self._asked[name] else score()
            return float(value.detach() if hasattr(value, "detach") else value)

    def _configured(self, name: str, given: MetricSettings, standard: dict[str, Metric]) -> Metric:
        known = standard | self.metrics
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
        return replace(metric, score=partial(metric.score, **unwrapped(options)), **declared)


def _asked_of_origin(metric: Metric) -> set[str]:
    return accepted(metric.score, 2, model=None, inputs=None).keys() - bound_arguments(metric.score).keys()


def is_reserved(name: str) -> bool:
    return name in ("variant", "replicate", "replicates", "diverged", "task") or name.endswith(("_low", "_high"))


def check_metric_name(name: str) -> None:
    if is_reserved(name):
        raise UserError("the results use this name for something else, so choose another")
