"""The loop over epochs: shuffling, the schedule, divergence and early stopping."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from nofluke.config.recipe import Training
from nofluke.data.rows import Array
from nofluke.data.seeds import Seeds
from nofluke.training.batches import Epoch
from nofluke.training.optimizers import learning_rates

_SHUFFLED_AT_ONCE = 2**13  # rows for each replicate


class Trainer(ABC):
    """Takes the steps of some replicates that have the same number of rows."""

    seeds: list[Seeds]
    rows: int
    epoch: Epoch

    @abstractmethod
    def run_epoch(self, orders: Array, rates: Array) -> Array:
        """Go through [replicates, rows] row numbers, with a rate for each step. Returns the mean losses."""

    @abstractmethod
    def validation_losses(self) -> Array: ...

    @abstractmethod
    def checkpoint(self) -> Any: ...

    @abstractmethod
    def finish(self, replicate: int, checkpoint: Any) -> None:
        """Leave a replicate's model as it was at a checkpoint, or without one as it is now."""


def train(trainer: Trainer, training: Training, progress: Callable[[float], None]) -> tuple[list[Array], list[int]]:
    """Returns each replicate's loss by epoch, and its number of steps."""
    count, epoch = len(trainer.seeds), trainer.epoch
    budget = epoch.budget(training)
    running, epochs_run = np.ones(count, dtype=bool), np.zeros(count, dtype=int)
    best_losses, best_epochs, checkpoints = np.full(count, np.inf), np.zeros(count, dtype=int), [None] * count
    losses = []
    for done, orders in zip(range(0, budget, epoch.steps), _shuffles(trainer.seeds, trainer.rows), strict=False):
        rates = learning_rates(training, np.arange(done, min(done + epoch.steps, budget)), budget)
        losses.append(trainer.run_epoch(orders[:, : min(epoch.rows, len(rates) * epoch.batch_size)], rates))
        progress((done + len(rates)) / budget)

        stopping = ~np.isfinite(losses[-1]) | (done + len(rates) == budget)
        if training.patience:
            validation = trainer.validation_losses()
            better = running & (validation < best_losses)
            checkpoint = trainer.checkpoint() if better.any() else None
            checkpoints = [checkpoint if now else earlier for now, earlier in zip(better, checkpoints, strict=True)]
            best_losses[better], best_epochs[better] = validation[better], len(losses)
            stopping |= len(losses) - best_epochs >= training.patience
        for replicate in np.flatnonzero(running & stopping).tolist():
            trainer.finish(replicate, checkpoints[replicate])
            running[replicate], epochs_run[replicate] = False, len(losses)
        if not running.any():
            break

    curves = np.array(losses, dtype=np.float32).T
    steps = np.minimum(epochs_run * epoch.steps, budget)
    return [curve[:epochs] for curve, epochs in zip(curves, epochs_run, strict=True)], steps.tolist()


def _shuffles(seeds: list[Seeds], rows: int) -> Iterator[Array]:
    """Each replicate's `permutation(rows)` for one epoch after another. The memory is reused."""
    streams = [each.rng("batches") for each in seeds]
    epochs = min(max(1, _SHUFFLED_AT_ONCE // rows), 32)
    in_order, orders = np.tile(np.arange(rows), (epochs, 1)), np.empty((epochs, len(streams), rows), dtype=np.int64)
    while True:
        for replicate, stream in enumerate(streams):
            stream.permuted(in_order, axis=1, out=orders[:, replicate])
        yield from orders
