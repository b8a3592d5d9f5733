"""Attention that mixes time steps with an orthogonal matrix (Brantner, de Romemont, Kraus and Li, 2024)."""

from typing import Literal

import torch
from torch import Tensor, nn

from nofluke.errors import UserError, unknown

Weighting = Literal["skew", "arbitrary"]


class VolumePreservingAttention(nn.Module):
    """Maps Z to Z·Λ, where Λ = (I - C)(I + C)⁻¹ for a skew-symmetric C that depends on Z.

    Z is [..., features, steps]: its columns are time. With weighting "skew", C = ZᵀAZ for a
    skew-symmetric A. With "arbitrary", C is ZᵀAZ / √features below the diagonal, for any A.
    Λ is orthogonal either way, but the layer's Jacobian determinant is 1 only for "skew".

    Args:
        features: The number of rows of Z.
        weighting: "skew" or "arbitrary".

    >>> layer = VolumePreservingAttention(features=4, weighting="skew")
    >>> layer(torch.randn(8, 4, 3)).shape
    torch.Size([8, 4, 3])
    """

    def __init__(self, features: int, weighting: Weighting = "skew") -> None:
        super().__init__()
        if weighting not in ("skew", "arbitrary"):
            raise unknown("weighting", weighting, ["skew", "arbitrary"])
        if weighting == "skew" and features < 2:
            raise UserError("a skew-symmetric weighting needs at least 2 features")
        self.features, self.weighting = features, weighting
        if weighting == "skew":
            free = features * (features - 1) // 2  # A below its diagonal, row by row
            self.weight = nn.Parameter(torch.empty(free).uniform_(-1, 1) * (6 / free) ** 0.5)
        else:
            self.weight = nn.Parameter(torch.empty(features, features).uniform_(-1, 1) * (3 / features) ** 0.5)

    def matrix(self) -> Tensor:
        """A."""
        if self.weighting == "arbitrary":
            return self.weight
        below = tuple(torch.tril_indices(self.features, self.features, -1, device=self.weight.device))
        lower = self.weight.new_zeros(self.features, self.features).index_put(below, self.weight)
        return lower - lower.T

    def mix(self, rows: Tensor, z: Tensor) -> Tensor:
        """rows·Λ(Z), for [..., k, steps] rows.

        A linear map of the features commutes with Λ, so a network that ends in one can apply it
        first, and mix only the few rows that result.
        """
        scale = 1.0 if self.weighting == "skew" else self.features**-0.5
        # Below the diagonal, C needs neither Z's first column on the left nor its last on the right.
        scores = z[..., 1:].mT @ (self.matrix() @ z[..., :-1]) * scale
        if z.shape[-1] == 3:
            return _mix_three(rows, scores[..., :1, 0], scores[..., 1:, 0], scores[..., 1:, 1])
        below = nn.functional.pad(scores.tril(), (0, 1, 1, 0))
        identity = torch.eye(z.shape[-1], dtype=z.dtype, device=z.device)
        return 2 * _solve(identity - below + below.mT, rows.mT).mT - rows  # as Λ = 2(I + C)⁻¹ - I

    def forward(self, z: Tensor) -> Tensor:
        return self.mix(z, z)


def _solve(matrix: Tensor, right: Tensor) -> Tensor:
    """Gauss-Jordan elimination. The identity plus a skew-symmetric matrix needs no pivoting."""
    size = matrix.shape[-1]
    system, identity = torch.cat([matrix, right], dim=-1), torch.eye(size, dtype=matrix.dtype, device=matrix.device)
    for k in range(size):
        pivot_row = system[..., k : k + 1, :] / system[..., k : k + 1, k : k + 1]
        system = system - (system[..., k : k + 1] - identity[:, k : k + 1]) * pivot_row
    return system[..., size:]


def _mix_three(rows: Tensor, c10: Tensor, c20: Tensor, c21: Tensor) -> Tensor:
    """For three steps, Λ = I + 2(C² - C) / (1 + c10² + c20² + c21²)."""

    def times_c(x: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        return x[1] * c10 + x[2] * c20, x[2] * c21 - x[0] * c10, -(x[0] * c20 + x[1] * c21)

    steps = rows.unbind(-1)
    once = times_c(steps)
    gain = 2 / (1 + c10 * c10 + c20 * c20 + c21 * c21)
    return torch.stack([x + gain * (b - a) for x, a, b in zip(steps, once, times_c(once), strict=True)], dim=-1)
