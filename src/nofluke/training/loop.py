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
_LOSS_POINTS = 100  # that the curve has at the least, however soon training stops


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
    count, epoch = len(trainer.seeds), trainer.epoch
    budget, every = epoch.budget(training), training.eval_every
    running, last_steps = np.ones(count, dtype=bool), np.zeros(count, dtype=int)
    best_losses, best_epochs, checkpoints = np.full(count, np.inf), np.zeros(count, dtype=int), [None] * count
    means, ends = [], []
    for number, orders in enumerate(_shuffles(trainer.seeds, trainer.rows), 1):
        done = (number - 1) * epoch.steps
        end, orders, losses = min(done + epoch.steps, budget), orders[:, : epoch.rows], []
        pauses = range(done - done % every + every, end, every) if every else ()
        for first, last in pairwise([done, *pauses, end]):
            rows = orders[:, (first - done) * epoch.batch_size : (last - done) * epoch.batch_size]
            losses.append(trainer.run_steps(rows, np.arange(first, last)))
            progress(last / budget)
            if every and (last % every == 0 or last == budget):
                observe(last, np.flatnonzero(running))

        starts, lengths = _stretches(end - done, -(-_LOSS_POINTS // number))
        sums = np.add.reduceat(np.concatenate(losses, axis=1, dtype=np.float64), starts, axis=1)
        means.append(sums / lengths)
        ends.append(done + starts + lengths)
        watched = sums.sum(axis=1) / (end - done)
        stopping = ~np.isfinite(watched) | (end == budget)
        if training.patience:
            watched = trainer.validation_losses()
            better = running & (watched < best_losses)
            checkpoint = trainer.checkpoint() if better.any() else None
            checkpoints = [checkpoint if now else earlier for now, earlier in zip(better, checkpoints, strict=True)]
            best_losses[better], best_epochs[better] = watched[better], number
            stopping |= number - best_epochs >= training.patience
        trainer.end_epoch(watched)
        for replicate in np.flatnonzero(running & stopping).tolist():
            trainer.finish(replicate, checkpoints[replicate])
            running[replicate], last_steps[replicate] = False, end
        if not running.any():
            break

    curves, steps = np.concatenate(means, axis=1).astype(np.float32), np.concatenate(ends)
    taken = [steps <= last for last in last_steps]
    return [Losses(curve[own], steps[own], steps[own] / epoch.steps) for curve, own in zip(curves, taken, strict=True)]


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
