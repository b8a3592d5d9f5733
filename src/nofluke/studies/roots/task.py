"""Find the real roots of a monic polynomial from its coefficients."""

from typing import Annotated, Self

import numpy as np
from pydantic import Field, model_validator

from nofluke.config.settings import Count, RowCount
from nofluke.data.rows import Array, Rows, Splits
from nofluke.data.task import Baseline, Metric, Task
from nofluke.errors import UserError

Degree = Annotated[Count, Field(le=30)]


class Roots(Task):
    """Inputs are [rows, max_degree + 1] coefficients, highest first, with zeros on the left.

    Targets are [rows, max_degree, 1] sorted roots. Where degrees are mixed, they have zeros on
    the right, and a second channel that is 1 there.
    """

    min_degree: Degree = 5
    max_degree: Degree = 5
    train_rows: RowCount = 80_000
    test_rows: RowCount = 20_000

    @model_validator(mode="after")
    def _sizes_agree(self) -> Self:
        if self.min_degree > self.max_degree:
            raise UserError(f"min_degree {self.min_degree} is above max_degree {self.max_degree}")
        return self

    def values(self) -> int:
        return (self.train_rows + self.test_rows) * 3 * self.max_degree

    @property
    def mixed(self) -> bool:
        return self.min_degree < self.max_degree

    def standard_metrics(self) -> list[str]:
        return []

    def own_metrics(self) -> dict[str, Metric]:
        metrics = {
            "root_mae": Metric(lambda *both: root_errors(*both).mean(), floor=1e-7, constant="median"),
            "residual": Metric(lambda *both: np.abs(residuals(*both)).mean(), floor=1e-7, constant="median"),
        }
        if self.mixed:
            metrics["padded_mae"] = Metric(_padded_mae, floor=1e-7, constant="median")
            metrics["count_accuracy"] = Metric(_count_accuracy, higher_is_better=True, scale="difference")
        return metrics

    def baselines(self) -> dict[str, Baseline]:
        return {"random_guess": lambda train, rows, rng: self._targets(rng, degrees(rows.targets))}

    def sample(self, rng: np.random.Generator, replicate: int, replicates: int) -> Splits:
        each_degree = np.arange(self.min_degree, self.max_degree + 1)
        drawn = rng.permutation(np.resize(each_degree, self.train_rows + self.test_rows))
        targets = self._targets(rng, drawn)
        rows = Rows(_coefficients(targets), targets)
        train, test = np.split(np.arange(len(rows)), [self.train_rows])
        return {"train": rows.take(train), "test": rows.take(test)}

    def read_inputs(self, cells: Array) -> Array:
        """Any multiple of a polynomial has the same roots, so each is made monic."""
        degree = cells.shape[1] - 1 - (cells != 0).argmax(axis=1)
        unlearnt = (degree < self.min_degree) | (degree > self.max_degree) | ~cells.any(axis=1)
        if unlearnt.any():
            trained = f"{self.min_degree} to {self.max_degree}" if self.mixed else self.max_degree
            raise UserError(
                f"row {unlearnt.argmax() + 1} is not of degree {trained}, which is what this study trains on"
            )
        padded = np.pad(cells, ((0, 0), (self.max_degree, 0)))[:, -(self.max_degree + 1) :]
        return padded / padded[np.arange(len(padded)), self.max_degree - degree, None]

    def describe_predictions(self, predicted: Array) -> dict[str, Array]:
        roots = np.where(is_root(predicted), predicted[..., 0], np.nan)
        return {f"root_{place + 1}": column for place, column in enumerate(roots.T)}

    def _targets(self, rng: np.random.Generator, degree: Array) -> Array:
        padding = np.arange(self.max_degree) >= degree[:, None]
        roots = np.sort(np.where(padding, np.inf, rng.uniform(-1, 1, padding.shape)), axis=1)
        channels = [np.where(padding, 0, roots), *([padding] if self.mixed else [])]
        return np.stack(channels, axis=-1).astype(np.float32)


def is_root(outputs: Array) -> Array:
    """[rows, max_degree]: a flag below one half marks a root, as does the lack of flags."""
    return np.all(outputs[..., 1:] < 0.5, axis=-1)


def degrees(outputs: Array) -> Array:
    return is_root(outputs).sum(axis=1)


def root_errors(predicted: Array, target: Array) -> Array:
    """The error at every true root, whatever the predicted flags say."""
    return np.abs(predicted[..., 0] - target[..., 0])[is_root(target)]


def residuals(predicted: Array, target: Array) -> Array:
    """p(predicted root), in the place of every true root."""
    real, values = is_root(target), np.ones(target.shape[:2])
    for root, present in zip(target[..., 0].T, real.T, strict=True):
        values *= np.where(present[:, None], predicted[..., 0] - root[:, None], 1)
    return values[real]


def _padded_mae(predicted: Array, target: Array) -> float:
    return float(np.abs(predicted - target).mean())


def _count_accuracy(predicted: Array, target: Array) -> float:
    return float(np.mean(degrees(predicted) == degrees(target)))


def _coefficients(targets: Array) -> Array:
    """In float64, since at degree 15 the roots move far more than the coefficients do."""
    coefficients = np.zeros((len(targets), targets.shape[1] + 1))
    coefficients[:, -1] = 1
    for root, present in zip(targets[..., 0].T, is_root(targets).T, strict=True):
        times_factor = np.roll(coefficients, -1, axis=1) - root[:, None] * coefficients
        coefficients = np.where(present[:, None], times_factor, coefficients)
    return coefficients
