"""The built-in training loop of one replicate. Its step is marked as a user's would be."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import count, pairwise
from math import isfinite

import numpy as np
import torch
from torch import Tensor

from nofluke.compiler.options import Options
from nofluke.compiler.stepping.columns import Batches
from nofluke.data.seeds import Seeds
from nofluke.training.batches import Batch, Epoch
from nofluke.training.history import LossHistory
from nofluke.training.learner import Losses, Weights
from nofluke.training.pytorch.trainable import Trainable
from nofluke.training.schedules import Schedule

_SCANNED_AT_ONCE = 2**17  # rows
_SHUFFLED_AT_ONCE = 2**13


def train(
    trainable: Trainable,
    rows: Batch,
    validation: Batch | None,
    epoch: Epoch,
    schedule: Schedule,
    seeds: Seeds,
    report: Callable[[int], None],
) -> Losses:
    """`report` is told how many steps have been taken, at least every `eval_every` steps and at the end."""
    training, history, best = trainable.training, LossHistory(epoch), _Best()
    budget, rates = epoch.budget(training), schedule.rates

    def update(indices: Tensor, number: int) -> Tensor:
        batch = trainable.augmented(rows.take(indices), number)
        return trainable.step(batch, None if rates is None else rates[number].tolist())

    step = trainable.marked(update, Options(strict=True, steps=budget, seed=seeds.integer("dropout")))
    validate = validation and trainable.marked(partial(trainable.validation_loss, validation), Options(evaluates=True))
    epochs_at_once = 1 if validation or schedule.follows_loss else max(_SCANNED_AT_ONCE // rows.rows, 1)

    trainable.model.train()
    for start, orders in _shuffles(seeds, rows, epoch, budget, epochs_at_once):
        end, losses = min(start + orders.shape[0] * epoch.steps, budget), []
        for first, last in pairwise(_stops(start, end, training.eval_every, schedule.period)):
            batches = Batches(orders, epoch.batch_size, first - start, last - start)
            losses.append(step.scan(batches, range(first, last)).numpy(force=True))
            schedule.after(last)
            report(last)
        loss = history.add(np.concatenate(losses))
        has_diverged = not isfinite(loss)
        if validate:
            with trainable.evaluating():
                best.update(loss := validate(), trainable)
        schedule.after_epoch(loss)
        if has_diverged or best.epochs_ago == training.patience:
            break

    trainable.finish_training(best.weights)
    return history.curve()


class _Best:
    """The weights with the lowest validation loss so far."""

    def __init__(self) -> None:
        self.loss, self.epochs_ago = np.inf, 0
        self.weights: Weights | None = None

    def update(self, loss: float, trainable: Trainable) -> None:
        self.epochs_ago += 1
        if loss < self.loss:
            self.loss, self.epochs_ago, self.weights = loss, 0, trainable.weights()


def _shuffles(seeds: Seeds, rows: Batch, epoch: Epoch, budget: int, at_once: int) -> Iterator[tuple[int, Tensor]]:
    """The [epochs, rows] orders of one stretch of epochs after another, each with its first step."""
    stream, in_order = seeds.rng("batches"), np.arange(rows.rows)
    shuffled = max(_SHUFFLED_AT_ONCE // (rows.rows * at_once), 1) * at_once  # epochs
    for start in range(0, budget, shuffled * epoch.steps):
        orders = np.tile(in_order, (min(shuffled, -(-(budget - start) // epoch.steps)), 1))
        stream.permuted(orders, axis=1, out=orders)
        table = torch.from_numpy(np.ascontiguousarray(orders[:, : epoch.rows])).to(rows.inputs.device)
        yield from zip(count(start, at_once * epoch.steps), table.split(at_once), strict=False)


def _stops(start: int, end: int, *periods: int | None) -> list[int]:
    """The steps after which Python has something to do."""
    between = (range(start - start % period + period, end, period) for period in periods if period)
    return sorted({start, end}.union(*between))
