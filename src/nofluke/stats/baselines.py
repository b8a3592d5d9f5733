"""What can be scored without looking at the inputs."""

from collections.abc import Iterable, Iterator
from functools import partial

import numpy as np

from nofluke.data.probabilities import Predictions, Summary, is_summarised, of_target, slices
from nofluke.data.rows import Array, Rows, TaskMetadata
from nofluke.data.task import Baseline, Metric, Task


def baselines(task: Task, metadata: TaskMetadata, main: Metric | None) -> dict[str, Baseline]:
    standard: dict[str, Baseline] = {
        "random_guess": partial(_random_guess, metadata.classes),
        "constant": partial(_constant, metadata.classes, main),
    }
    return standard | task.baselines()


def _random_guess(classes: int, train: Rows, rows: Rows, rng: np.random.Generator) -> Predictions:
    pool = _pool(classes, train, rows)
    drawn = pool[rng.integers(len(pool), size=rows.targets.shape[: rows.targets.ndim - pool.ndim + 1])]
    if not classes:
        return drawn
    seed = rng.spawn(1)[0].integers(2**63)

    def probabilities(parts: Iterable[slice]) -> Iterator[Array]:
        ties = np.random.default_rng(seed)
        return (_with_ties_broken(_one_hot(drawn[part], classes), ties) for part in parts)

    if not is_summarised(rows.targets, classes):
        return next(probabilities([slice(None)]))
    return Summary.of(drawn, drawn == rows.targets, classes, lambda: probabilities(slices(drawn, classes)))


def _one_hot(chosen: Array, classes: int) -> Array:
    return (chosen[..., None] == np.arange(classes)).astype(np.float32)


def _with_ties_broken(probabilities: Array, rng: np.random.Generator) -> Array:
    """Any ranking has a higher average precision than none has, so a model has to beat a random one.

    The change is too small for any other metric to see.
    """
    return np.abs(probabilities - 1e-15 * rng.random(probabilities.shape))


def _constant(classes: int, main: Metric | None, train: Rows, rows: Rows, rng: np.random.Generator) -> Predictions:
    """For classes it predicts their training shares, of which the likeliest is the majority class."""
    pool = _pool(classes, train, rows)
    if not classes:
        centre = np.median(pool, axis=0) if main and main.constant == "median" else pool.mean(axis=0, dtype=np.float64)
        return np.broadcast_to(centre, rows.targets.shape)
    shares = np.apply_along_axis(np.bincount, 0, pool, minlength=classes) / len(pool)
    shares = np.moveaxis(shares, 0, -1)
    every = np.broadcast_to(shares, (*rows.targets.shape, classes))
    if not is_summarised(rows.targets, classes):
        return every
    parts = slices(rows.targets, classes)
    return Summary.of(
        shares.argmax(-1), of_target(every, rows.targets), classes, lambda: (every[part] for part in parts)
    )


def _pool(classes: int, train: Rows, rows: Rows) -> Array:
    """The training targets by row, or by position where lengths differ or some are not scored."""
    scored = train.scored(bool(classes))
    if scored.all() and train.targets.shape[1:] == rows.targets.shape[1:]:
        return train.targets
    return train.targets[scored if classes or scored.ndim < 3 else scored.all(tuple(range(2, scored.ndim)))]
