"""Full-batch least squares for small networks, on single predictions or on rollouts."""

import numpy as np
import torch
from torch import Tensor

from nofluke.errors import UserError
from nofluke.training.batches import Batch, Pool
from nofluke.training.learner import History, Job
from nofluke.training.stack import Stack

_MOST_ENTRIES = 50_000_000  # in one replicate's Jacobian
_WINDOWS_A_ROUND = 1000  # rollouts are fewer as they are longer, so that each horizon costs the same


def train(stack: Stack, job: Job) -> History:
    """Take the budget's iterations at each of the horizons in turn. Each replicate has its own damping."""
    training, flat = job.training, stack.flat
    if not stack.takes_masks or not stack.traceable:
        raise UserError("levenberg_marquardt is for the built-in PyTorch networks")
    if job.train[0].targets.size * flat.shape[1] > _MOST_ENTRIES or flat.shape[1] ** 2 > _MOST_ENTRIES:
        raise UserError("this job is too large for levenberg_marquardt: use adam")
    pool, iterations = Pool(job.train, job.problem, flat), training.steps or training.epochs
    noise = [seeds.rng("dropout") for seeds in job.seeds]
    identity = torch.eye(flat.shape[1]).to(flat)
    curve = []
    for horizon in training.horizons:
        errors = _Errors(stack, _rollouts(job, pool, horizon))
        damping = flat.new_ones(len(flat))
        for _ in range(iterations):
            errors.shake(training.input_noise, noise)
            residuals, jacobian = errors.linearised(flat)
            loss = residuals.square().sum(1)
            curvature = jacobian.mT @ jacobian + (training.weight_decay + damping)[:, None, None] * identity
            gradient = (jacobian.mT @ residuals.unsqueeze(-1)).squeeze(-1) + training.weight_decay * flat
            trial = flat - torch.linalg.solve_ex(curvature, gradient).result
            penalties = training.weight_decay * (trial.square().sum(1) - flat.square().sum(1))
            better = errors.residuals(trial)[0].square().sum(1) + penalties < loss
            flat[better] = trial[better]
            damping = torch.where(better, damping / 3, damping * 4).clamp(1e-12, 1e6)
            curve.append(loss)
            job.progress(len(curve) / (iterations * len(training.horizons)))
    losses = torch.stack(curve, dim=1).float().cpu().numpy()
    return History(list(losses), [len(curve)] * len(flat), stack.method)


def _rollouts(job: Job, pool: Pool, horizon: int) -> list[Batch]:
    """The rows of each step of the rollouts. They start where that many rows continue one another."""
    if horizon == 1:
        return [pool.take(pool.in_order(pool.sizes.max())[0])]
    if len(job.input_shape) != 2 or job.output_shape != (1, job.input_shape[1]):
        raise UserError("`horizons` above 1 need a task in which each target is the next input")
    starts = []
    for rows, seeds in zip(job.train, job.seeds, strict=True):
        following = np.concatenate([rows.inputs[:, 1:], rows.targets], axis=1)
        breaks = np.cumsum([0, *(following[:-1] != rows.inputs[1:]).any(axis=(1, 2))])
        possible = np.flatnonzero(breaks[horizon - 1 :] == breaks[: 1 - horizon])
        if not len(possible):
            raise UserError(f"no {horizon} training rows continue one another, so that horizon cannot be used")
        starts.append(seeds.rng("batches").choice(possible, max(8, _WINDOWS_A_ROUND // horizon)))
    return [pool.take(np.array(starts) + step) for step in range(horizon)]


class _Errors:
    """Residuals scaled so that their squares sum to the mean squared error."""

    def __init__(self, stack: Stack, steps: list[Batch]) -> None:
        self._stack, self._horizon, self._clean = stack, len(steps), steps[0]
        self._first = steps[0]
        self._all = Batch(*(torch.cat(parts, dim=1) for parts in zip(*steps, strict=True)))
        weights = self._all.weights.flatten(1)
        self._scale = weights / weights.sum(1, keepdim=True).sqrt()

    def shake(self, size: float, streams: list[np.random.Generator]) -> None:
        """Noise on the first inputs teaches a network to return to the curve."""
        inputs = self._clean.inputs
        if size:
            noise = np.stack([stream.normal(0, size, inputs.shape[1:]) for stream in streams])
            self._first = self._clean._replace(inputs=inputs + torch.from_numpy(noise).to(inputs))

    def residuals(self, flat: Tensor) -> tuple[Tensor, Tensor]:
        """And every input that the rollouts passed through."""
        parameters, inputs, outputs = self._stack.split(flat), [self._first.inputs], []
        for step in range(self._horizon):
            outputs.append(self._stack.outputs(parameters, self._first._replace(inputs=inputs[-1])))
            if step + 1 < self._horizon:
                inputs.append(torch.cat([inputs[-1][:, :, 1:], outputs[-1]], dim=2))
        return (torch.cat(outputs, dim=1) - self._all.targets).flatten(1) * self._scale, torch.cat(inputs, dim=1)

    def linearised(self, flat: Tensor) -> tuple[Tensor, Tensor]:
        residuals, inputs = self.residuals(flat)
        by_weight, by_input = self._derivatives(flat, inputs)
        if self._horizon > 1:
            # A prediction also depends on the weights through the earlier ones that it was given.
            by_weight = by_weight.unflatten(1, (self._horizon, -1))
            by_input = by_input.unflatten(1, (self._horizon, -1)).unflatten(-1, inputs.shape[2:])
            for step in range(1, self._horizon):
                for back in range(1, min(step, inputs.shape[2]) + 1):
                    by_weight[:, step] += by_input[:, step, ..., -back, :] @ by_weight[:, step - back]
        return residuals, by_weight.reshape(*residuals.shape, -1) * self._scale.unsqueeze(-1)

    def _derivatives(self, flat: Tensor, inputs: Tensor) -> tuple[Tensor, Tensor]:
        """[replicates, rows, outputs, ...], in one pass: each row is stacked as a replicate of its own."""
        replicates, rows = inputs.shape[:2]
        batch = Batch(*(part.flatten(0, 1).unsqueeze(1) for part in self._all._replace(inputs=inputs)))
        parameters = self._stack.split(flat.repeat_interleave(rows, dim=0))
        parameters = {name: each.contiguous().requires_grad_() for name, each in parameters.items()}
        leaves = [*parameters.values(), *([batch.inputs.requires_grad_()] if self._horizon > 1 else [])]
        derivatives = [
            torch.cat(
                [each.reshape(replicates, rows, -1) for each in torch.autograd.grad(total, leaves, None, True)],
                2,
            )
            for total in self._stack.outputs(parameters, batch).flatten(1).sum(0)
        ]
        stacked = torch.stack(derivatives, dim=2)
        return stacked[..., : flat.shape[1]], stacked[..., flat.shape[1] :]
