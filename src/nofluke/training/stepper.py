"""One update of every replicate, taken many times in the fastest way that the stack allows."""

import numpy as np
import torch
from torch import Tensor

from nofluke.config.imports import is_import_path
from nofluke.rows import Array, seed_libraries
from nofluke.training.batches import Batch, Pool
from nofluke.training.compiling import compiled, should_compile
from nofluke.training.dropout import Dropout, Masks
from nofluke.training.learner import Job
from nofluke.training.losses import Loss
from nofluke.training.optimizer import coefficients, update
from nofluke.training.replay import Step, traced
from nofluke.training.stack import Stack

_VALUES_A_CHUNK = 2**16  # batches and masks are prepared in bulk, this much for each replicate at a time
_VECTOR = 16  # rows in the widest vector register


class Stepper:
    def __init__(self, stack: Stack, job: Job, loss: Loss, pool: Pool, batch_size: int, budget: Array) -> None:
        self._stack, self._loss, self._pool, self._budget = stack, loss, pool, budget
        self._masks = Masks(job.seeds)
        if stack.takes_masks:
            first = pool.take(pool.in_order(batch_size)[0])
            stack.outputs(stack.split(stack.flat), first, Dropout(self._masks, stack.flat))
        seed_libraries(job.seeds[0].integer("dropout"))  # for a model that draws its own random numbers

        self._loss_sum = stack.flat.new_zeros(len(job.seeds))
        self._state = (stack.flat, torch.zeros_like(stack.flat), torch.zeros_like(stack.flat), self._loss_sum)
        # A replay would skip whatever a user's Python does.
        self._replayable = stack.traceable and not is_import_path(job.training.loss or "")
        self._compiles = self._replayable and should_compile(job.training, int(budget.max()), stack.flat.shape[1])
        # Compiled loops are a third faster over whole vectors, so a batch is filled up with rows of no weight.
        self._filler = -batch_size % _VECTOR if self._compiles and batch_size > _VECTOR and not self._masks.sizes else 0
        self._replay: Step | None = None
        self.method = stack.method
        values_a_step = batch_size * pool.values_a_row + sum(self._masks.sizes)
        self.steps_a_chunk = max(1, _VALUES_A_CHUNK // values_a_step)

    def take(self, places: Array, done: Array, active: Array) -> None:
        """A step for each of [steps, replicates, rows] places. `done` and `active` are [steps, replicates]."""
        stack = self._stack
        if self._filler:
            places = np.pad(places, ((0, 0), (0, 0), (0, self._filler)), constant_values=-1)
        rates = stack.place(torch.from_numpy(coefficients(stack.training, done, self._budget, active)))
        chunk = (rates, self._masks.draw(active, stack.flat), *self._pool.take(places))
        steps = zip(*(part.unbind() for part in chunk), strict=True)
        if self._replayable:
            replay = self._replay = self._replay or self._record((*self._state, *(part[0] for part in chunk)))
            for arguments in steps:
                replay(*self._state, *arguments)
        else:
            for (rates, kept, *batch), rows in zip(steps, (places >= 0).sum(2).max(1), strict=True):
                self._step(*self._state, rates, kept, *(part[:, :rows] for part in batch))  # without the filler

    def collect_losses(self) -> Array:
        """Each replicate's sum over the steps since the last call."""
        totals = self._loss_sum.cpu().numpy().copy()
        self._loss_sum.zero_()
        return totals

    def _record(self, example: tuple[Tensor, ...]) -> Step:
        step = compiled(self._step, example) if self._compiles else None
        self.method += " and compiled" if step else " and traced" + ", as the compiler failed" * self._compiles
        return step or traced(self._step, example)

    def _step(
        self, flat: Tensor, mean: Tensor, square: Tensor, loss_sum: Tensor, rates: Tensor, kept: Tensor, *rows: Tensor
    ) -> Tensor:
        stack, batch = self._stack, Batch(*rows)
        parameters = {name: view.detach().requires_grad_() for name, view in stack.split(flat).items()}
        losses = self._loss(stack.outputs(parameters, batch, Dropout(self._masks, kept)), batch.targets, batch.weights)
        if (penalty := stack.penalty()) is not None:
            losses = losses + penalty
        # Replicates share nothing, so the gradient of the sum is each one's own.
        gradients = torch.autograd.grad(losses.sum(), list(parameters.values()), materialize_grads=True)
        gradient = torch.cat([each.reshape(len(flat), -1) for each in gradients], dim=1)
        update(stack.training, flat, mean, square, gradient, rates)
        return loss_sum.addcmul_(losses.detach(), rates[0, :, 0])
