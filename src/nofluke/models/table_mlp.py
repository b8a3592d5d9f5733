"""The default network for tables: an MLP with periodic embeddings, as an ensemble whose members share their layers.

The embeddings are those of Gorishniy and others (2022), the ensemble is their TabM (2025), and the smooth clipping
and the learnt scale of each input are from Holzmüller and others' RealMLP (2024).
"""

from itertools import pairwise
from math import pi, prod
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from nofluke.config.settings import Positive, Share, Width
from nofluke.config.training import Training
from nofluke.errors import UserError
from nofluke.training.learner import Job
from nofluke.training.pytorch.network import LEAST_SQUARES, Network, check_parameters

_CLIP = 3.0  # standard deviations
_EMBEDDING = 4  # values for each input, besides the input itself


class TableMLP(Network):
    hidden: list[Width] = [128, 128]
    members: Width = 16
    frequencies: Width = 16
    frequency_scale: Positive = 0.3  # in cycles for each standard deviation
    dropout: Share = 0.02

    def check(self, training: Training, classes: bool) -> None:
        super().check(training, classes)
        if training.optimizer == LEAST_SQUARES:
            raise UserError(f"{LEAST_SQUARES} cannot train an ensemble: use `mlp`")

    def build(self, job: Job) -> nn.Module:
        if job.metadata.vocabulary:
            raise UserError("table_mlp takes numbers, not tokens")
        # A member that no row of a batch went to would never be trained.
        members = min(self.members, job.training.batch_size, len(job.train[0]))
        return TableNetwork(self.model_copy(update={"members": members}), prod(job.input_shape), job.output_shape)


class PeriodicEmbedding(nn.Module):
    """From [rows, inputs] to [rows, 5 × inputs]: each input, and mixtures of its cosines at learnt frequencies."""

    def __init__(self, inputs: int, frequencies: int, scale: float) -> None:
        super().__init__()
        self.frequencies = nn.Parameter(torch.randn(frequencies, inputs) * scale * 2 * pi)
        self.phases = nn.Parameter(torch.rand(frequencies, inputs) * 2 * pi)
        self.mixtures = nn.Parameter(torch.randn(_EMBEDDING, frequencies, inputs) / (2 * frequencies**0.5))
        self.scales = nn.Parameter(torch.ones(inputs))

    def forward(self, x: Tensor) -> Tensor:
        x = _clipped(x)[:, None]
        waves = (x * self.frequencies + self.phases).cos()
        mixed = (waves[:, None] * self.mixtures).sum(2)
        return (torch.cat([x, mixed], dim=1) * self.scales).flatten(1)

    def by_feature(self, x: Tensor) -> Tensor:
        """The transpose of `forward`. With the rows last, the mixing is a matrix product for each input."""
        x = _clipped(x).T.contiguous()[:, None]
        frequencies, phases = self.frequencies.T.contiguous()[..., None], self.phases.T.contiguous()[..., None]
        waves = (frequencies * x).add_(phases).cos_()
        mixed = self.mixtures.permute(2, 0, 1).contiguous() @ waves
        return torch.cat([x.transpose(0, 1), mixed.transpose(0, 1)]).mul_(self.scales[:, None]).flatten(0, 1)


def _clipped(x: Tensor) -> Tensor:
    return x * (1 + (x / _CLIP).square()).rsqrt()


class TableNetwork(nn.Module):
    """An ensemble of MLPs that share their layers. Each member scales every layer's inputs in its own way.

    In training, each row of a batch goes to one member, so the ensemble costs what one network does.
    A prediction is the mean of all the members' outputs.
    """

    def __init__(self, options: TableMLP, inputs: int, output_shape: tuple[int, ...]) -> None:
        super().__init__()
        self.members, self.output_shape = options.members, output_shape
        widths = [inputs * (1 + _EMBEDDING), *options.hidden, prod(output_shape)]
        check_parameters(sum((before + 1) * after for before, after in pairwise(widths)))
        self.embedding = PeriodicEmbedding(inputs, options.frequencies, options.frequency_scale)
        self.layers: Any = nn.ModuleList(nn.Linear(*pair) for pair in pairwise(widths))
        signs = torch.randint(2, (self.members, widths[0])) * 2.0 - 1
        self.scales = nn.ParameterList([signs, *(torch.ones(self.members, width) for width in options.hidden)])
        self.dropout = nn.Dropout(options.dropout)

    def forward(self, inputs: Tensor) -> Tensor:
        outputs = (self._by_one_member if self.training else self._by_all_members)(inputs.flatten(1))
        return outputs.reshape(len(inputs), *self.output_shape)

    def _by_one_member(self, inputs: Tensor) -> Tensor:
        x = functional.pad(self.embedding(inputs), (0, 0, 0, -len(inputs) % self.members))
        x = x.unflatten(0, (-1, self.members))
        for depth, (layer, scale) in enumerate(zip(self.layers, self.scales, strict=True)):
            x = layer((self.dropout(x.relu()) if depth else x) * scale)
        return x.flatten(0, 1)[: len(inputs)]

    def _by_all_members(self, inputs: Tensor) -> Tensor:
        """Average the members. Their scales go into the weights, so that the rows are not copied for each."""
        x = self.embedding.by_feature(inputs)
        for depth, (layer, scale) in enumerate(zip(self.layers, self.scales, strict=True)):
            weights = layer.weight * scale[:, None]  # [members, outputs, inputs]
            x = weights @ x.relu_() if depth else (weights.flatten(0, 1) @ x).unflatten(0, (self.members, -1))
            x += layer.bias[:, None]
        return x.mean(0).T
