"""Name the last of a row of random digits."""

from typing import Any

import numpy as np

from nofluke.config.settings import RowCount, Width
from nofluke.data.rows import Array, Rows, Splits, TaskMetadata
from nofluke.data.task import Baseline, Task

DIGITS = 10


class LastDigit(Task):
    length: Width = 10
    train_rows: RowCount = 1000
    test_rows: RowCount = 1000

    def values(self) -> int:
        return (self.train_rows + self.test_rows) * self.length

    def metadata(self) -> TaskMetadata:
        return TaskMetadata(labels=list(range(DIGITS)), vocabulary=DIGITS)

    def standard_metrics(self) -> list[str]:
        return ["accuracy"]

    def baselines(self) -> dict[str, Baseline]:
        return {"random_guess": _any_digit}

    def sample(self, rng: np.random.Generator, replicate: int, replicates: int) -> Splits:
        train, test = rng.spawn(2)
        return {"train": self._draw(train, self.train_rows), "test": self._draw(test, self.test_rows)}

    def _draw(self, rng: np.random.Generator, rows: int) -> Rows:
        digits = rng.integers(DIGITS, size=(rows, self.length))
        return Rows(digits, digits[:, -1])


def encode(digits: Any, encoding: str) -> Any:
    """An array or a tensor of digits, as the layer of sigmoids takes them."""
    return digits if encoding == "raw" else digits / 10 + 0.05


def _any_digit(train: Rows, rows: Rows, rng: np.random.Generator) -> Array:
    return np.eye(DIGITS)[rng.integers(DIGITS, size=len(rows))]
