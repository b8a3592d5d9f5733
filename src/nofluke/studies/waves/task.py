"""Continue a sine wave from its last few values."""

from typing import Any, Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from pydantic import model_validator

from nofluke.config.settings import Count, Positive, RowCount, Width
from nofluke.data.rows import Array, Rows, Splits, TaskMetadata
from nofluke.data.task import Baseline, Task
from nofluke.errors import UserError


class Waves(Task):
    """Trains on sine and cosine, and tests on curves of random phase.

    Inputs are [rows, history, channels] and targets [rows, window, channels]. Channel c has
    c + 1 times the first one's frequency.
    """

    points: RowCount = 1000
    step: Positive = 0.1
    history: Width = 3
    window: Width = 1
    channels: Width = 1
    test_curves: Width = 16
    rollouts: list[Count] = [40, 200, 400]

    @model_validator(mode="after")
    def _lengths_agree(self) -> Self:
        span = self.history + self.window
        if min([self.points, *self.rollouts]) < span:
            raise UserError(f"`points` and each of `rollouts` must be at least history + window = {span}")
        return self

    def values(self) -> int:
        return (
            (self.test_curves + 2) * max([self.points, *self.rollouts]) * (self.history + self.window) * self.channels
        )

    def metadata(self) -> TaskMetadata:
        return TaskMetadata(rollouts=list(self.test_sets()))

    def test_sets(self) -> dict[str, dict[str, Any]]:
        return {f"rollout_{points}": {"rollout length": points} for points in self.rollouts}

    def standard_metrics(self) -> list[str]:
        return ["relative_error", "rmse"]

    def baselines(self) -> dict[str, Baseline]:
        return {"last_value": _last_value}

    def sample(self, rng: np.random.Generator, replicate: int, replicates: int) -> Splits:
        phases = rng.uniform(0, 2 * np.pi, self.test_curves)
        splits = {"train": self._windows(np.array([0, np.pi / 2])), "test": self._windows(phases)}
        for name, points in zip(self.test_sets(), self.rollouts, strict=True):
            splits[name] = self._cut(self._curves(phases, points))
        return splits

    def _curves(self, phases: Array, points: int) -> Array:
        angles = np.outer(np.arange(points) * self.step, np.arange(1, self.channels + 1))
        return np.sin(angles + phases[:, None, None]).astype(np.float32)

    def _windows(self, phases: Array) -> Rows:
        span = self.history + self.window
        windows = sliding_window_view(self._curves(phases, self.points), span, axis=1)
        return self._cut(windows.swapaxes(-1, -2).reshape(-1, span, self.channels))

    def _cut(self, sequences: Array) -> Rows:
        return Rows(sequences[:, : self.history], sequences[:, self.history :])


def _last_value(train: Rows, rows: Rows, rng: np.random.Generator) -> Array:
    return np.broadcast_to(rows.inputs[:, -1:], rows.targets.shape)
