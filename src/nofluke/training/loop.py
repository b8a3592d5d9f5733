"""The one minibatch loop. It trains every replicate of a stack at once, each as if it were alone."""

import numpy as np
import torch
from torch import Tensor

from nofluke.config.imports import is_import_path
from nofluke.training.batches import Batch, Pool, Shuffler
from nofluke.training.compiling import compiled, should_compile
from nofluke.training.dropout import Dropout, Masks
from nofluke.training.learner import History, Job
from nofluke.training.losses import Loss, loss_for
from nofluke.training.optimizer import coefficients, update
from nofluke.training.replay import Step, traced
from nofluke.training.stack import Stack, seed_libraries

_VALUES_A_CHUNK = 2**20  # batches and masks are prepared in bulk, this much at a time


def train(stack: Stack, job: Job) -> History:
    training = job.training
    loss = loss_for(training.loss, job.problem.classes)
    pool = Pool(job.train, job.problem, stack.flat)
    shuffler = Shuffler(pool.sizes, training.batch_size, job.seeds)
    masks = Masks(job.seeds)
    if stack.takes_masks:
        first = pool.take(pool.in_order(shuffler.batch_size)[0])
        stack.outputs(stack.split(stack.flat), first, Dropout(masks, stack.flat))
    seed_libraries(job.seeds[0].integer("dropout"))  # for a model that draws its own random numbers

    step, method = _step(stack, loss, masks), stack.method
    replayed = stack.traceable and not is_import_path(training.loss or "")
    values_a_step = len(job.seeds) * (shuffler.batch_size * pool.values_a_row + sum(masks.sizes))
    chunk_steps = max(1, _VALUES_A_CHUNK // values_a_step)
    stopper = EarlyStopping(stack, job, loss) if training.patience else None

    budget = np.full(len(job.seeds), training.steps or training.epochs * shuffler.steps_an_epoch)
    done = np.zeros_like(budget)
    running = done < budget
    loss_sum = stack.flat.new_zeros(len(job.seeds))
    state = (stack.flat, torch.zeros_like(stack.flat), torch.zeros_like(stack.flat), loss_sum)
    curves: list[list[float]] = [[] for _ in job.seeds]

    while running.any():
        steps = np.minimum(shuffler.steps_an_epoch, budget - done) * running
        epoch = shuffler.epoch()[: steps.max()]
        for start in range(0, len(epoch), chunk_steps):
            places = epoch[start : start + chunk_steps]
            within = np.arange(start, start + len(places))[:, None]
            active = within < steps
            chunk = (
                stack.place(torch.from_numpy(coefficients(training, done + within, budget, active))),
                stack.place(masks.draw(active)),
                *pool.take(places),
            )
            if not replayed:
                for index, rows in enumerate((places >= 0).sum(2).max(1)):
                    rates, kept, *batch = (part[index] for part in chunk)
                    step(*state, rates, kept, *(part[:, :rows] for part in batch))  # without the filler
            else:
                if not start and not done.any():
                    example = (*state, *(part[0] for part in chunk))
                    accelerate = compiled if should_compile(training, budget.max(), stack.flat.shape[1]) else traced
                    step, method = accelerate(step, example), f"{method} and {accelerate.__name__}"
                for arguments in zip(*(part.unbind() for part in chunk), strict=True):
                    step(*state, *arguments)
            job.progress(float(np.mean((done + np.minimum(within[-1] + 1, steps)) / budget)))

        done += steps
        for curve, total, count in zip(curves, loss_sum.tolist(), steps.tolist(), strict=True):
            curve += [total / count] if count else []
        running &= (done < budget) & loss_sum.isfinite().cpu().numpy()
        loss_sum.zero_()
        if stopper:
            running &= stopper.still_improving(ran=torch.from_numpy(steps > 0)).numpy()

    if stopper:
        stopper.restore_best()
    return History([np.array(curve, dtype=np.float32) for curve in curves], done.tolist(), method)


def _step(stack: Stack, loss: Loss, masks: Masks) -> Step:
    def step(
        flat: Tensor,
        mean: Tensor,
        square: Tensor,
        loss_sum: Tensor,
        rates: Tensor,
        kept: Tensor,
        *rows: Tensor,
    ) -> Tensor:
        batch = Batch(*rows)
        parameters = {name: view.detach().requires_grad_() for name, view in stack.split(flat).items()}
        losses = loss(stack.outputs(parameters, batch, Dropout(masks, kept)), batch.targets, batch.weights)
        if (penalty := stack.penalty()) is not None:
            losses = losses + penalty
        # Replicates share nothing, so the gradient of the sum is each one's own.
        gradients = torch.autograd.grad(losses.sum(), list(parameters.values()), materialize_grads=True)
        gradient = torch.cat([each.reshape(len(flat), -1) for each in gradients], dim=1)
        update(stack.training, flat, mean, square, gradient, rates)
        return loss_sum.addcmul_(losses.detach(), rates[0, :, 0])

    return step


class EarlyStopping:
    """Keeps each replicate's best weights by validation loss, and stops each on its own."""

    def __init__(self, stack: Stack, job: Job, loss: Loss) -> None:
        self._stack, self._loss, self._patience = stack, loss, job.training.patience or 0
        self._pool = Pool(job.validation, job.problem, stack.flat)
        self._rows = self._pool.take(self._pool.in_order(self._pool.sizes.max())[0])
        self._current = [stack.flat, *stack.state.values()]
        self._best = [each.clone() for each in self._current]
        self._best_loss = torch.full((len(job.seeds),), torch.inf, dtype=stack.dtype)
        self._waited = torch.zeros(len(job.seeds), dtype=torch.int64)

    def still_improving(self, ran: Tensor) -> Tensor:
        losses = self._loss(self._stack.evaluate(self._pool), self._rows.targets, self._rows.weights).cpu()
        better = ran & (losses < self._best_loss)
        self._best_loss[better] = losses[better]
        self._waited = torch.where(better, 0, self._waited + 1)
        for best, current in zip(self._best, self._current, strict=True):
            best[better] = current[better]
        return self._waited < self._patience

    def restore_best(self) -> None:
        learnt = self._best_loss.isfinite()  # one that diverged at once is left to be seen as such
        for best, current in zip(self._best, self._current, strict=True):
            current[learnt] = best[learnt]
