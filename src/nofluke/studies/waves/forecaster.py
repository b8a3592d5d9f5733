"""Lift each time step, attend over time, and read the last steps out as the forecast."""

from typing import Literal

import torch
from torch import Tensor, nn

from nofluke.config.settings import Positive, Width
from nofluke.errors import UserError
from nofluke.studies.waves.volume_preserving import VolumePreservingAttention
from nofluke.training.learner import Job
from nofluke.training.pytorch.network import Network


class AttentionForecaster(Network):
    width: Width = 2
    attention: Literal["skew", "arbitrary", "softmax", "identity"] = "skew"
    init_scale: Positive = 1.0

    def build(self, job: Job) -> nn.Module:
        inputs, outputs = job.input_shape, job.output_shape
        if len(inputs) != 2 or len(outputs) != 2 or outputs[0] > inputs[0]:
            raise UserError(
                "attention_forecaster maps [steps, channels] to at most as many steps, "
                f"not {list(inputs)} to {list(outputs)}"
            )
        return ForecasterNetwork(self, inputs[1], *outputs)


class ForecasterNetwork(nn.Module):
    def __init__(self, options: AttentionForecaster, channels: int, window: int, outputs: int) -> None:
        super().__init__()
        self.window = window
        self.lift, self.readout = nn.Linear(channels, options.width), nn.Linear(options.width, outputs)
        for parameter in self.parameters():
            nn.init.normal_(parameter)
        self.attention: VolumePreservingAttention | SoftmaxAttention | None = None
        if options.attention == "softmax":
            self.attention = SoftmaxAttention(options.width)
        elif options.attention != "identity":
            self.attention = VolumePreservingAttention(options.width, options.attention)
        for parameter in self.parameters():
            parameter.data *= options.init_scale

    def forward(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        if self.attention is None:
            return self.readout(self.lift(x[:, -self.window :]).tanh())
        z = self.lift(x).tanh().mT
        # W(ZΛ) = (WZ)Λ, so only the rows that are read out need mixing.
        forecast = self.attention.mix(self.readout.weight @ z, z)
        return forecast.mT[:, -self.window :] + self.readout.bias


class SoftmaxAttention(nn.Module):
    """Ordinary attention in the same place: each column of Λ is a softmax of ZᵀAZ / √features."""

    def __init__(self, features: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.empty(features, features).uniform_(-1, 1) * (3 / features) ** 0.5)

    def mix(self, rows: Tensor, z: Tensor) -> Tensor:
        return rows @ (z.mT @ (self.weight @ z) * len(self.weight) ** -0.5).softmax(-2)
