"""One layer of sigmoids with no bias, trained by SGD on one example at a time."""

from dataclasses import replace
from typing import Literal

import torch
from torch import Tensor, nn

from nofluke.config.training import Training
from nofluke.errors import UserError
from nofluke.studies.last_digit.task import DIGITS, encode
from nofluke.training.batches import Batch
from nofluke.training.group import Networks
from nofluke.training.learner import Job
from nofluke.training.pytorch.conventions import USUAL, Conventions
from nofluke.training.pytorch.network import Network
from nofluke.training.pytorch.trainable import Setup, TorchTrainable, Trainable

Encoding = Literal["raw", "scaled", "categorical"]
_WRONG_TASK = "sigmoid_layer is for the last_digit task"


class SigmoidLayer(Network):
    """z = sigmoid(Ax). SGD on the summed squared error is the rule A -= 2·lr·((z - y)·z·(1 - z))·xᵀ."""

    encoding: Encoding = "categorical"

    def uses(self, training: Training) -> set[str]:
        return {"lr", "epochs", "compile", "eval_every"}

    def check(self, training: Training, classes: bool) -> None:
        if not classes:
            raise UserError(_WRONG_TASK)

    def build(self, job: Job) -> nn.Module:
        if job.metadata.classes != DIGITS or len(job.input_shape) != 1:
            raise UserError(_WRONG_TASK)
        return SigmoidNetwork(job.input_shape[0], self.encoding)

    def wrap(self, model: nn.Module, job: Job, setup: Setup, seed: int) -> Trainable:
        return _DigitTrainable(model, setup)

    def conventions(self, job: Job) -> Conventions:
        return USUAL  # it has its own loss and predictions

    def training_group(self, job: Job) -> Networks:
        one_at_a_time = job.training.model_copy(update={"optimizer": "sgd", "batch_size": 1})
        return super().training_group(replace(job, training=one_at_a_time))


class SigmoidNetwork(nn.Linear):
    def __init__(self, length: int, encoding: Encoding) -> None:
        super().__init__(length, DIGITS if encoding == "categorical" else 1, bias=False)
        nn.init.normal_(self.weight, std=length**-0.5)
        self.encoding = encoding

    def forward(self, digits: Tensor) -> Tensor:
        return super().forward(encode(digits.to(self.weight.dtype), self.encoding)).sigmoid()

    def targets(self, digits: Tensor) -> Tensor:
        if self.encoding == "categorical":
            return torch.where(digits[:, None] == torch.arange(DIGITS), 0.99, 0.01)
        return encode(digits[:, None].float(), self.encoding)

    def decode(self, outputs: Tensor) -> Tensor:
        if self.encoding == "categorical":
            return outputs.argmax(-1)
        # The nearest multiple of 0.05, times 10 and truncated, is the nearest twentieth halved.
        digits = outputs.round().long() if self.encoding == "raw" else (outputs * 20).round().long() // 2
        return digits[:, 0].clamp(0, DIGITS - 1)


class _DigitTrainable(TorchTrainable):
    """The layer gives activations, not logits, so it has its own loss, and predicts one digit outright."""

    model: SigmoidNetwork

    def batch_loss(self, batch: Batch) -> Tensor:
        return nn.functional.mse_loss(self.model(batch.inputs), self.model.targets(batch.targets), reduction="sum")

    def predictions(self, batch: Batch) -> Tensor:
        return (self.model.decode(self.model(batch.inputs))[:, None] == torch.arange(DIGITS)).float()
