"""One layer of sigmoids with no bias, updated after every example, in NumPy for all replicates at once."""

from collections.abc import Sequence
from functools import partial
from typing import Literal

import numpy as np

from nofluke.config.recipe import Training
from nofluke.errors import UserError
from nofluke.rows import Array, Rows
from nofluke.training.learner import Fitted, History, Job, Learner, Weights

DIGITS = 10
_WRONG_TASK = "sigmoid_layer is for the last_digit task"


class SigmoidLayer(Learner):
    """z = sigmoid(Ax), with A -= 2·lr·((z - y)·z·(1 - z))·xᵀ."""

    encoding: Literal["raw", "scaled", "categorical"] = "categorical"

    def reads(self, training: Training) -> set[str]:
        return {"lr", "epochs"}

    def group(self, training: Training) -> int:
        return 16

    def check(self, training: Training, classes: bool) -> None:
        if not classes:
            raise UserError(_WRONG_TASK)

    def fit(self, job: Job) -> Fitted:
        if job.problem.classes != DIGITS or len(job.input_shape) != 1 or len(set(map(len, job.train))) > 1:
            raise UserError(_WRONG_TASK)
        inputs = np.stack([self.encode(rows.inputs) for rows in job.train])
        targets = np.stack([self._encode_targets(rows.targets) for rows in job.train])
        shape = (targets.shape[-1], inputs.shape[-1])
        weights = np.stack([seeds.rng("weights").normal(0, shape[1] ** -0.5, shape) for seeds in job.seeds])
        weights = weights.astype(np.float32)
        streams, replicates = [seeds.rng("batches") for seeds in job.seeds], np.arange(len(weights))
        losses = []
        for epoch in range(job.training.epochs):
            order = np.stack([stream.permutation(inputs.shape[1]) for stream in streams], axis=1)
            weights = _epoch(weights, inputs[replicates, order], targets[replicates, order], job.training.lr)
            losses.append(np.square(_sigmoid(inputs @ weights.swapaxes(1, 2)) - targets).sum(-1).mean(-1))
            job.progress((epoch + 1) / job.training.epochs)
        steps = [job.training.epochs * inputs.shape[1]] * len(weights)
        return self._fitted(weights, History(list(np.transpose(losses)), steps, "stacked"))

    def restore(self, job: Job, weights: list[Weights]) -> Fitted:
        return self._fitted(np.stack([each["weight"] for each in weights]), History())

    def encode(self, digits: Array) -> Array:
        return (digits if self.encoding == "raw" else digits / 10 + 0.05).astype(np.float32)

    def _encode_targets(self, digits: Array) -> Array:
        if self.encoding == "categorical":
            return np.where(digits[:, None] == np.arange(DIGITS), 0.99, 0.01).astype(np.float32)
        return self.encode(digits)[:, None]

    def _decode(self, outputs: Array) -> Array:
        if self.encoding == "categorical":
            return outputs.argmax(-1)
        # The nearest multiple of 0.05, times 10 and truncated, is the nearest twentieth halved.
        digits = np.round(outputs) if self.encoding == "raw" else np.round(outputs * 20) // 2
        return digits[:, 0].clip(0, DIGITS - 1).astype(int)

    def _fitted(self, weights: Array, history: History) -> Fitted:
        def digits(matrix: Array, inputs: Array) -> Array:
            return self._decode(_sigmoid(self.encode(inputs) @ matrix.T))

        def predict(rows: Sequence[Rows]) -> list[Array]:
            one_hot = np.eye(DIGITS, dtype=np.float32)
            return [one_hot[digits(matrix, each.inputs)] for matrix, each in zip(weights, rows, strict=True)]

        stored = [{"weight": matrix} for matrix in weights]
        return Fitted(predict, lambda: partial(digits, weights[0]), stored, weights[0].size, history)


def _sigmoid(x: Array) -> Array:
    return (1 + np.tanh(x / 2)) / 2


def _epoch(weights: Array, inputs: Array, targets: Array, lr: float) -> Array:
    """One pass over [examples, replicates, ...] rows.

    With t = tanh(Ax/2), the rule is A/2 -= (t - (2y - 1))·(1 - t²)·(lr/8)·xᵀ, which takes fewest calls.
    """
    half = np.ascontiguousarray(weights.transpose(2, 1, 0) / 2)  # [inputs, outputs, replicates]
    inputs = np.ascontiguousarray(inputs.swapaxes(1, 2))[:, :, None]
    centred = np.ascontiguousarray(targets.swapaxes(1, 2)) * 2 - 1
    one = np.ones_like(centred[0])
    for x, step, y in zip(inputs, inputs * np.float32(lr / 8), centred, strict=True):
        t = np.tanh(np.add.reduce(half * x))
        half -= (t - y) * (one - t * t) * step
    return 2 * half.transpose(2, 1, 0)
