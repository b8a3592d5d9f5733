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

    >>> layer = VolumePreservingAttention(features=4, weighting="skew")
    >>> layer(torch.randn(8, 4, 3)).shape
    torch.Size([8, 4, 3])
    """

    places: Tensor
    signs: Tensor

    def __init__(self, features: int, weighting: Weighting = "skew") -> None:
        super().__init__()
        if weighting not in ("skew", "arbitrary"):
            raise unknown("weighting", weighting, ["skew", "arbitrary"])
        if weighting == "skew" and features < 2:
            raise UserError("a skew-symmetric weighting needs at least 2 features")
        self.features, self.weighting = features, weighting
        if weighting == "skew":
            free = features * (features - 1) // 2  # A below its diagonal, row by row
            below = torch.ones(features, features, dtype=torch.int64).tril(-1)
            places = (below.flatten().cumsum(0).view(below.shape) - 1) * below
            self.register_buffer("places", places + places.T, persistent=False)
            self.register_buffer("signs", below - below.T, persistent=False)
            self.weight = nn.Parameter(torch.empty(free).uniform_(-1, 1) * (6 / free) ** 0.5)
        else:
            self.weight = nn.Parameter(torch.empty(features, features).uniform_(-1, 1) * (3 / features) ** 0.5)

    def matrix(self) -> Tensor:
        """A, after any leading axes that the weight has been given."""
        if self.weighting == "arbitrary":
            return self.weight
        return self.weight[..., self.places] * self.signs

    def mix(self, rows: Tensor, z: Tensor) -> Tensor:
        """rows·Λ(Z), for [group, k, steps, batch] rows and [group, features, steps, batch] Z.

        A linear map of the features commutes with Λ, so a network that ends in one can apply it
        first, and mix only the few rows that result.
        """
        scale = 1.0 if self.weighting == "skew" else self.features**-0.5
        weighted = (self.matrix() @ z.flatten(2)).view(z.shape)
        if z.shape[2] == 3:
            c10, c20, c21 = ((z[:, :, i] * weighted[:, :, j]).sum(1, True) * scale for i, j in _BELOW_DIAGONAL)
            return _mix_three(rows, c10, c20, c21)
        below = torch.einsum("gdib,gdjb->gbij", z, weighted).tril(-1) * scale
        c = below - below.mT
        # Λ = 2(I + C)⁻¹ - I. The unchecked solver lets a diverged replicate's NaN pass.
        identity = torch.eye(z.shape[2], dtype=z.dtype, device=z.device)
        solved, _ = torch.linalg.solve_ex(identity - c, rows.permute(0, 3, 2, 1))
        return 2 * solved.permute(0, 3, 2, 1) - rows

    def forward(self, z: Tensor) -> Tensor:
        grouped = z.reshape(-1, *z.shape[-2:]).permute(1, 2, 0).unsqueeze(0)
        return self.mix(grouped, grouped)[0].permute(2, 0, 1).reshape(z.shape)


_BELOW_DIAGONAL = ((1, 0), (2, 0), (2, 1))


def _mix_three(rows: Tensor, c10: Tensor, c20: Tensor, c21: Tensor) -> Tensor:
    """For three steps, Λ = I + 2(C² - C) / (1 + c10² + c20² + c21²)."""

    def times_c(x: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        return x[1] * c10 + x[2] * c20, x[2] * c21 - x[0] * c10, -(x[0] * c20 + x[1] * c21)

    steps = rows.unbind(2)
    once = times_c(steps)
    gain = 2 / (1 + c10 * c10 + c20 * c20 + c21 * c21)
    return torch.stack([x + gain * (b - a) for x, a, b in zip(steps, once, times_c(once), strict=True)], dim=2)
