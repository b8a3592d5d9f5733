"""A multilayer perceptron on a row's flattened inputs. Tokens enter one-hot."""

from math import prod

from torch import Tensor, nn

from nofluke.config.settings import Share, Width
from nofluke.models.dense import Activation, Dense
from nofluke.training.learner import Job
from nofluke.training.pytorch.network import Network


class MLP(Network):
    hidden: list[Width] = [64, 64]  # none gives linear or softmax regression
    activation: Activation = "relu"
    dropout: Share = 0.0

    def build(self, job: Job) -> nn.Module:
        return MLPNetwork(self, job)


class MLPNetwork(Dense):
    def __init__(self, options: MLP, job: Job) -> None:
        inputs = prod(job.input_shape) * (job.metadata.vocabulary or 1)
        super().__init__([inputs, *options.hidden, prod(job.output_shape)], options.activation, options.dropout)
        self.vocabulary, self.output_shape = job.metadata.vocabulary, job.output_shape

    def forward(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        if self.vocabulary:
            x = nn.functional.one_hot(x, self.vocabulary).to(next(self.parameters()).dtype)
        if mask is not None:
            x = x * mask.view(mask.shape + (1,) * (x.ndim - mask.ndim))
        return super().forward(x.flatten(1)).view(len(x), *self.output_shape)
