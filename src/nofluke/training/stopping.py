"""Early stopping."""

import torch
from torch import Tensor

from nofluke.training.batches import Pool
from nofluke.training.learner import Job
from nofluke.training.losses import Loss
from nofluke.training.stack import Stack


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
