"""A replicate's training loss, as means over stretches of steps that are short enough to draw however soon it stops."""

from functools import lru_cache

import numpy as np

from nofluke.data.rows import Array
from nofluke.training.batches import Epoch
from nofluke.training.learner import Losses

_FIRST_EPOCH_POINTS = 100  # The second epoch has half as many, and so on down to one


class LossHistory:
    def __init__(self, epoch: Epoch) -> None:
        self._epoch, self._losses = epoch, list[Array]()

    def add(self, losses: Array) -> float:
        """Add the losses of whole epochs, or of the last steps, and return the mean over the latest epoch."""
        self._losses.append(losses)
        latest = losses[-(len(losses) % self._epoch.steps or self._epoch.steps) :]
        return float(np.add.reduce(latest, dtype=np.float64)) / len(latest)

    def curve(self) -> Losses:
        """If the loss ends up infinite or NaN, the curve ends with the epoch from which it stays so."""
        losses, length = np.concatenate(self._losses, dtype=np.float64), self._epoch.steps
        finite = np.flatnonzero(np.isfinite(np.add.reduceat(losses, np.arange(0, len(losses), length))))
        losses = losses[: (finite.max(initial=-1) + 2) * length]
        edges = _edges(len(losses), length)
        means = np.add.reduceat(losses, edges[:-1]) / np.diff(edges)
        return Losses(means.astype(np.float32), edges[1:], edges[1:] / length)


@lru_cache(maxsize=64)
def _edges(steps: int, length: int) -> Array:
    """Of about equal stretches within each epoch."""
    starts = np.arange(0, steps, length)
    early = starts[:_FIRST_EPOCH_POINTS, None]
    points = -(-_FIRST_EPOCH_POINTS // np.arange(1, len(early) + 1))[:, None]
    shares = np.minimum(np.arange(_FIRST_EPOCH_POINTS) / points, 1)
    within = early + (shares * np.minimum(length, steps - early)).round().astype(int)
    edges = np.sort(np.concatenate([starts, within.ravel(), [steps]]))
    return edges[np.diff(edges, prepend=-1) > 0]  # `unique` would import `numpy.ma`, as slow as a short training
