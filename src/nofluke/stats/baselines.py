"""What can be scored without looking at the inputs."""

from functools import partial

import numpy as np

from nofluke.data.rows import Array, Rows, TaskMetadata
from nofluke.data.task import Baseline, Metric, Task


def baselines(task: Task, metadata: TaskMetadata, main: Metric) -> dict[str, Baseline]:
    standard: dict[str, Baseline] = {
        "random_guess": partial(_random_guess, metadata.classes),
        "constant": partial(_constant, metadata.classes, main),
    }
    return standard | task.baselines()


def _random_guess(classes: int, train: Rows, rows: Rows, rng: np.random.Generator) -> Array:
    pool = _pool(classes, train, rows)
    drawn = pool[rng.integers(len(pool), size=rows.targets.shape[: rows.targets.ndim - pool.ndim + 1])]
    return (drawn[..., None] == np.arange(classes)).astype(np.float32) if classes else drawn


def _constant(classes: int, main: Metric, train: Rows, rows: Rows, rng: np.random.Generator) -> Array:
    """For classes it predicts their training shares, of which the likeliest is the majority class."""
    pool = _pool(classes, train, rows)
    if classes:
        shares = (pool[..., None] == np.arange(classes)).mean(axis=0)
        return np.broadcast_to(shares, (*rows.targets.shape, classes))
    centre = np.median(pool, axis=0) if main.constant == "median" else pool.mean(axis=0, dtype=np.float64)
    return np.broadcast_to(centre, rows.targets.shape)


def _pool(classes: int, train: Rows, rows: Rows) -> Array:
    """The training targets by row, or by position where lengths differ or some are not scored."""
    scored = train.scored(bool(classes))
    if scored.all() and train.targets.shape[1:] == rows.targets.shape[1:]:
        return train.targets
    return train.targets[scored if classes or scored.ndim < 3 else scored.all(tuple(range(2, scored.ndim)))]
