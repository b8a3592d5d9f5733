"""Regression on the output of a small random network."""

import numpy as np

from nofluke.config.settings import Positive, RowCount, Width
from nofluke.data.rows import Array, Rows, Splits, TaskMetadata
from nofluke.data.task import Metric, Task
from nofluke.errors import UserError


def within_tolerance(predicted: Array, target: Array, tolerance: float = 0.1) -> float:
    return float(np.mean(np.abs(predicted - target) < tolerance * np.abs(target)))


class _Scored(Task):
    def standard_metrics(self) -> list[str]:
        return ["mse"]

    def own_metrics(self) -> dict[str, Metric]:
        return {"accuracy": Metric(within_tolerance, higher_is_better=True, scale="difference")}


class Teacher(_Scored):
    """A fresh network with tanh hidden units and a sigmoid output for each replicate."""

    features: Width = 6
    hidden: Width = 10
    weight_range: Positive = 0.9
    train_rows: RowCount = 200
    test_rows: RowCount = 2000

    def values(self) -> int:
        return (self.train_rows + self.test_rows) * (self.features + self.hidden)

    def sample(self, rng: np.random.Generator, replicate: int, replicates: int) -> Splits:
        shapes = [(self.features, self.hidden), (self.hidden,), (self.hidden,), ()]
        first, first_bias, second, second_bias = (
            rng.uniform(-self.weight_range, self.weight_range, shape) for shape in shapes
        )

        def draw(rng: np.random.Generator, rows: int) -> Rows:
            inputs = rng.uniform(-1, 1, (rows, self.features))
            logits = np.tanh(inputs @ first + first_bias) @ second + second_bias
            return Rows(inputs.astype(np.float32), (1 / (1 + np.exp(-logits))).astype(np.float32))

        train, test = rng.spawn(2)
        return {"train": draw(train, self.train_rows), "test": draw(test, self.test_rows)}


class PublishedTeacher(_Scored):
    """The rows that the blog post prints: the inputs, the target, and "train" or "test"."""

    file: str = "data/teacher_240.csv"

    def files(self) -> list[str]:
        return [self.file]

    def metadata(self) -> TaskMetadata:
        return TaskMetadata(design="fixed")

    def sample(self, rng: np.random.Generator, replicate: int, replicates: int) -> Splits:
        try:
            cells = np.loadtxt(self.file, dtype=str, delimiter=",", skiprows=1, ndmin=2, encoding="utf-8")
            rows = Rows(cells[:, :-2].astype(np.float32), cells[:, -2].astype(np.float32))
        except (ValueError, IndexError) as error:
            raise UserError(f"{self.file} is not laid out as shipped ({error}); try `task: table`") from None
        if set(cells[:, -1]) != {"train", "test"}:
            raise UserError(f"the last column of {self.file} must hold both 'train' and 'test', and no more")
        return {name: rows.take(np.flatnonzero(cells[:, -1] == name)) for name in ("train", "test")}
