"""A multilayer perceptron on a row's flattened inputs. Tokens enter one-hot."""

from math import prod

import torch
from torch import Tensor

from nofluke.config.recipe import Training
from nofluke.config.settings import Share, Width
from nofluke.models.layers import Activation, Dense
from nofluke.training.learner import Job
from nofluke.training.native import Drop, NativeStack
from nofluke.training.network import Network


class MLP(Network):
    hidden: list[Width] = [64, 64]  # none gives linear or softmax regression
    activation: Activation = "relu"
    dropout: Share = 0.0

    def group(self, training: Training) -> int:
        # Wide layers fill a core by themselves, and small groups spread over more cores.
        widest = max(self.hidden, default=0)
        return super().group(training) // (1 if widest <= 64 else 4 if widest <= 128 else 16)

    def stack(self, job: Job) -> NativeStack:
        return NativeStack(job, lambda: MLPNetwork(self, job))


class MLPNetwork(Dense):
    def __init__(self, options: MLP, job: Job) -> None:
        inputs = prod(job.input_shape) * (job.problem.vocabulary or 1)
        super().__init__([inputs, *options.hidden, prod(job.output_shape)], options.activation, options.dropout)
        self.vocabulary, self.output_shape = job.problem.vocabulary, job.output_shape

    def forward(self, inputs: Tensor, mask: Tensor | None, dropout: Drop) -> Tensor:  # type: ignore[override]
        if self.vocabulary:
            tokens = torch.arange(self.vocabulary, device=inputs.device)
            inputs = (inputs.unsqueeze(-1) == tokens).to(self.layers[0].weight)  # type: ignore[arg-type]
        if mask is not None:
            inputs = inputs * mask.view(mask.shape + (1,) * (inputs.ndim - mask.ndim))
        outputs = super().forward(inputs.flatten(2).mT, dropout).mT
        return outputs.reshape(outputs.shape[:2] + self.output_shape)
