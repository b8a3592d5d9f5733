"""Full-batch least squares for small networks, on single predictions or on rollouts."""

import numpy as np
import torch
from torch import Tensor, nn

from nofluke.errors import UserError
from nofluke.training.batches import Batch
from nofluke.training.learner import History, Job, Losses
from nofluke.training.least_squares.row_functions import RowFunctions
from nofluke.training.pytorch.trainable import Trainable

_MOST_ENTRIES = 50_000_000  # in one replicate's Jacobian
_WINDOWS_A_ROUND = 1000  # rollouts are fewer as they are longer, so that each horizon costs the same


def fit_least_squares(trainables: list[Trainable], job: Job) -> History:
    """Take the budget's iterations at each of the horizons in turn. Each replicate has its own damping."""
    training = job.training
    rows = [Batch.of(train, job.metadata, training) for train in job.train]
    flat = torch.stack([nn.utils.parameters_to_vector(trainable.parameters()).detach() for trainable in trainables])
    if rows[0].targets.numel() * flat.shape[1] > _MOST_ENTRIES or flat.shape[1] ** 2 > _MOST_ENTRIES:
        raise UserError("this job is too large for levenberg_marquardt: use adam")
    functions, iterations = RowFunctions(trainables, rows[0]), training.steps or training.epochs
    noise = [seeds.rng("dropout") for seeds in job.seeds]
    flat = flat.to(training.device)
    identity = torch.eye(flat.shape[1]).to(flat)
    curve = []
    for horizon in training.horizons:
        errors = Errors(functions, rollouts(job, rows, horizon))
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
    for trainable, own in zip(trainables, flat.cpu(), strict=True):
        nn.utils.vector_to_parameters(own, trainable.parameters())
    losses = torch.stack(curve, dim=1).float().cpu().numpy()
    steps = np.arange(1, len(curve) + 1)
    return History([Losses(curve, steps, steps) for curve in losses], frozenset([functions.method]))


def rollouts(job: Job, rows: list[Batch], horizon: int) -> list[Batch]:
    """The [replicates, rows, ...] rows of each step. Rollouts start where that many rows continue one another."""
    if horizon == 1:
        every = torch.arange(max(batch.rows for batch in rows))
        return [_stacked(rows, [every] * len(rows), job.training.device)]
    if len(job.input_shape) != 2 or job.output_shape != (1, job.input_shape[1]):
        raise UserError("`horizons` above 1 need a task in which each target is the next input")
    starts = []
    for own, seeds in zip(job.train, job.seeds, strict=True):
        following = np.concatenate([own.inputs[:, 1:], own.targets], axis=1)
        breaks = np.cumsum([0, *(following[:-1] != own.inputs[1:]).any(axis=(1, 2))])
        possible = np.flatnonzero(breaks[horizon - 1 :] == breaks[: 1 - horizon])
        if not len(possible):
            raise UserError(f"no {horizon} training rows continue one another, so that horizon cannot be used")
        starts.append(torch.from_numpy(seeds.rng("batches").choice(possible, max(8, _WINDOWS_A_ROUND // horizon))))
    return [_stacked(rows, [start + step for start in starts], job.training.device) for step in range(horizon)]


def _stacked(rows: list[Batch], indices: list[Tensor], device: str) -> Batch:
    """An index beyond a replicate's rows gives a row that is not scored."""
    taken = []
    for own, chosen in zip(rows, indices, strict=True):
        batch = own.take(chosen % own.rows)
        scored = torch.ones_like(batch.targets, dtype=torch.bool) if batch.scored is None else batch.scored
        scored[chosen >= own.rows] = False
        taken.append(batch._replace(scored=scored).tensors())
    return batch._replace(scored=scored).with_tensors(
        [torch.stack(tensors).to(device) for tensors in zip(*taken, strict=True)]
    )


class Errors:
    """Residuals scaled so that their squares sum to the mean squared error."""

    def __init__(self, functions: RowFunctions, steps: list[Batch]) -> None:
        self._functions, self._horizon, self._clean = functions, len(steps), steps[0]
        self._first = steps[0]
        joined = [torch.cat(parts, dim=1) for parts in zip(*(batch.tensors() for batch in steps), strict=True)]
        self._all = steps[0].with_tensors(joined)
        weights = joined[-1].flatten(1).to(self._all.targets)
        self._scale = weights / weights.sum(1, keepdim=True).sqrt()

    def shake(self, size: float, streams: list[np.random.Generator]) -> None:
        """Noise on the first inputs teaches a network to return to the curve."""
        inputs = self._clean.inputs
        if size:
            noise = np.stack([stream.normal(0, size, inputs.shape[1:]) for stream in streams])
            self._first = self._clean._replace(inputs=inputs + torch.from_numpy(noise).to(inputs))

    def residuals(self, flat: Tensor) -> tuple[Tensor, Tensor]:
        """And every input that the rollouts passed through."""
        inputs, outputs = [self._first.inputs], []
        for step in range(self._horizon):
            outputs.append(self._functions.outputs(flat, self._first._replace(inputs=inputs[-1])))
            if step + 1 < self._horizon:
                inputs.append(torch.cat([inputs[-1][:, :, 1:], outputs[-1]], dim=2))
        return (torch.cat(outputs, dim=1) - self._all.targets).flatten(1) * self._scale, torch.cat(inputs, dim=1)

    def linearised(self, flat: Tensor) -> tuple[Tensor, Tensor]:
        residuals, inputs = self.residuals(flat)
        by_weight, *by_inputs = self._functions.derivatives(flat, self._all._replace(inputs=inputs))
        if self._horizon > 1:
            # A prediction also depends on the weights through the earlier ones that it was given.
            by_weight = by_weight.unflatten(1, (self._horizon, -1))
            by_input = by_inputs[0].unflatten(1, (self._horizon, -1))
            for step in range(1, self._horizon):
                for back in range(1, min(step, inputs.shape[2]) + 1):
                    by_weight[:, step] += by_input[:, step, ..., -back, :] @ by_weight[:, step - back]
        return residuals, by_weight.reshape(*residuals.shape, -1) * self._scale.unsqueeze(-1)
