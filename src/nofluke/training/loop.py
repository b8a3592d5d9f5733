"""The loop over epochs: shuffling, curves, divergence and early stopping."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from functools import cache
from itertools import pairwise
from typing import Any

import numpy as np

from nofluke.config.recipe import Training
from nofluke.data.rows import Array
from nofluke.data.seeds import Seeds
from nofluke.training.batches import Epoch
from nofluke.training.learner import Losses
from nofluke.training.trainable import Trainable

_SHUFFLED_AT_ONCE = 2**13  # rows for each replicate
_FIRST_EPOCH_POINTS = 100  # of the loss curve. The second epoch has half as many, and so on down to one


class Trainer(ABC):
    """Takes the steps of some replicates that have the same number of rows."""

    seeds: list[Seeds]
    rows: int
    epoch: Epoch

    @abstractmethod
    def run_steps(self, orders: Array, steps: Array) -> Array:
        """Take these steps of one epoch, on [replicates, rows] row numbers. Returns [replicates, steps] losses."""

    @abstractmethod
    def validation_losses(self) -> Array: ...

    def end_epoch(self, losses: Array) -> None:  # noqa: B027
        """Given each replicate's mean training loss, or with `patience` its validation loss."""

    @abstractmethod
    def copy(self, replicate: int) -> Trainable:
        """A spare model with a replicate's current weights. Calling it cannot affect the training."""

    @abstractmethod
    def checkpoint(self) -> Any: ...

    @abstractmethod
    def finish(self, replicate: int, checkpoint: Any) -> None:
        """Leave a replicate's model as it was at a checkpoint, or without one as it is now."""


def train(
    trainer: Trainer, training: Training, progress: Callable[[float], None], observe: Callable[[int, Array], None]
) -> list[Losses]:
    """`observe` is given the step and the replicates that are still running, every `eval_every` steps."""
    epoch, budget = trainer.epoch, trainer.epoch.budget(training)
    running = np.ones(len(trainer.seeds), dtype=bool)
    last_steps = np.zeros(len(running), dtype=int)
    history, best = _LossHistory(epoch), _EarlyStopping(len(running))

    for start, orders in zip(range(0, budget, epoch.steps), _shuffles(trainer.seeds, trainer.rows), strict=False):
        end, orders, losses = min(start + epoch.steps, budget), orders[:, : epoch.rows], []
        for first, last in pairwise([start, *_multiples_between(training.eval_every, start, end), end]):
            rows = orders[:, (first - start) * epoch.batch_size : (last - start) * epoch.batch_size]
            losses.append(trainer.run_steps(rows, np.arange(first, last)))
            progress(last / budget)
            if training.eval_every and (last % training.eval_every == 0 or last == budget):
                observe(last, np.flatnonzero(running))

        loss = history.add_epoch(start, np.concatenate(losses, axis=1))
        stopping = ~np.isfinite(loss) | (end == budget)
        if training.patience:
            loss = trainer.validation_losses()
            stopping |= best.epochs_without_gain(loss, running, trainer) >= training.patience
        trainer.end_epoch(loss)
        for replicate in np.flatnonzero(running & stopping).tolist():
            trainer.finish(replicate, best.checkpoints[replicate])
            running[replicate], last_steps[replicate] = False, end
        if not running.any():
            break
    return history.curves(last_steps)


class _EarlyStopping:
    """Keeps each replicate's best checkpoint."""

    def __init__(self, replicates: int) -> None:
        self.checkpoints: list[Any] = [None] * replicates
        self._losses, self._waited = np.full(replicates, np.inf), np.zeros(replicates, dtype=int)

    def epochs_without_gain(self, losses: Array, running: Array, trainer: Trainer) -> Array:
        better = running & (losses < self._losses)
        if better.any():
            checkpoint = trainer.checkpoint()
            for replicate in np.flatnonzero(better):
                self.checkpoints[replicate] = checkpoint
        self._losses[better] = losses[better]
        self._waited = np.where(better, 0, self._waited + 1)
        return self._waited


class _LossHistory:
    """Mean losses over stretches of steps, which are short enough to draw however soon training stops."""

    def __init__(self, epoch: Epoch) -> None:
        self._epoch, self._means, self._ends = epoch, list[Array](), list[Array]()

    def add_epoch(self, start: int, losses: Array) -> Array:
        """Returns each replicate's mean over the epoch."""
        points = -(-_FIRST_EPOCH_POINTS // (len(self._means) + 1))
        starts, lengths = _stretches(losses.shape[1], points)
        sums = np.add.reduceat(losses, starts, axis=1)
        self._means.append(sums / lengths)
        self._ends.append(start + starts + lengths)
        return sums.sum(axis=1) / losses.shape[1]

    def curves(self, last_steps: Array) -> list[Losses]:
        means, steps = np.concatenate(self._means, axis=1).astype(np.float32), np.concatenate(self._ends)
        counts = np.searchsorted(steps, last_steps, "right")
        return [Losses(own[:n], steps[:n], steps[:n] / self._epoch.steps) for own, n in zip(means, counts, strict=True)]


def _multiples_between(every: int | None, start: int, end: int) -> range:
    return range(start - start % every + every, end, every) if every else range(0)


@cache
def _stretches(steps: int, most: int) -> tuple[Array, Array]:
    """The starts and lengths of about equal stretches of an epoch's steps."""
    edges = np.unique(np.linspace(0, steps, most + 1).round().astype(int))
    return edges[:-1], np.diff(edges)


def _shuffles(seeds: list[Seeds], rows: int) -> Iterator[Array]:
    """Each replicate's `permutation(rows)` for one epoch after another. The memory is reused."""
    streams = [each.rng("batches") for each in seeds]
    epochs = min(max(1, _SHUFFLED_AT_ONCE // rows), 32)
    in_order, orders = np.tile(np.arange(rows), (epochs, 1)), np.empty((epochs, len(streams), rows), dtype=np.int64)
    while True:
        for replicate, stream in enumerate(streams):
            stream.permuted(in_order, axis=1, out=orders[:, replicate])
        yield from orders
