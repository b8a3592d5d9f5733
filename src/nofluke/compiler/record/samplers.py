"""Distributions that are drawn by PyTorch's own samplers, from a generator that a hash seeds for each draw."""

from collections.abc import Callable

import torch
from torch import Tensor

_aten = torch.ops.aten
_SAMPLERS: dict[str, Callable[..., Tensor]] = {
    "binomial": _aten.binomial,
    "dirichlet": _aten._sample_dirichlet,
    "gamma": _aten._standard_gamma,
    "poisson": _aten.poisson,
    "randint": lambda like, bounds, generator: like.clone().random_(*bounds.tolist(), generator=generator),
    "random": lambda like, low, generator: like.clone().random_(
        *([int(low), None] if len(low) else []), generator=generator
    ),
    "randperm": lambda count, generator: torch.randperm(int(count), generator=generator),
}


def sample(distribution: str, seed: Tensor, *parameters: Tensor) -> Tensor:
    """An operator that depends on its arguments alone, and so is recorded and called like any other."""
    return torch.ops.nofluke.sample(distribution, seed, parameters)


def _sample(distribution: str, seed: Tensor, parameters: list[Tensor]) -> Tensor:
    return _SAMPLERS[distribution](*parameters, generator=torch.Generator().manual_seed(int(seed)))


_library = torch.library.Library("nofluke", "DEF")
_library.define("sample(str distribution, Tensor seed, Tensor[] parameters) -> Tensor")
_library.impl("sample", _sample, "CPU")
