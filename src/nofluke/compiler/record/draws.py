"""Random operators as hashes of a counter and a replicate's key.

They are written in integer tensor operations, so they are recorded and compiled like any others. A
replicate's draws then depend on its key alone, on any machine.
"""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from nofluke.compiler.record.decompositions import LONGEST_RANKING, ranks
from nofluke.compiler.record.samplers import sample
from nofluke.compiler.state.tensors import whole_storage

# Multipliers with low bias, from Chris Wellons's hash prospector.
_FIRST, _SECOND = 0x21F0AAAD, 0x735A2D97
_GOLDEN = 0x61C88647  # odd, so that its multiples visit every 32-bit value


class Draws:
    """The random numbers that one call takes from one generator. `key` is two int32 values."""

    def __init__(self, key: Tensor) -> None:
        self._key = key
        self._salts: Tensor | None = None
        self.drawn = 0

    def bits(self, like: Tensor) -> Tensor:
        if self._salts is None:
            self._salts = _mix(self._key + _mix(self._key[0]) + self._key[1])
        counter = torch.empty_like(like, dtype=torch.int32)
        whole_storage(counter).copy_(torch.arange(self.drawn, self.drawn + like.numel()) * _GOLDEN)
        self.drawn += like.numel()
        return (_fold(_fold(counter + self._salts[0], 16) * _FIRST, 15) + self._salts[1]) * _SECOND

    def seed(self) -> Tensor:
        return self.bits(torch.empty(()))

    def uniform(self, like: Tensor) -> Tensor:
        """From 0 up to 1."""
        return ((self.bits(like) >> 8) + 2**23).to(torch.promote_types(like.dtype, torch.float32)) * 2.0**-24

    def normal(self, like: Tensor) -> Tensor:
        radius = (-2 * (1 - self.uniform(like)).log()).sqrt()
        return radius * (2 * math.pi * self.uniform(like)).cos()

    def exponential(self, like: Tensor) -> Tensor:
        """Never 0, so that it can be divided by."""
        return -(1 - self.uniform(like)).clamp(max=1 - 2**-24).log()

    def bernoulli(self, like: Tensor, p: Tensor | float) -> Tensor:
        if isinstance(p, Tensor):
            require((p >= 0) & (p <= 1), "a probability must be between 0 and 1")
        if isinstance(p, Tensor) and not p.ndim and p.dtype == torch.float64:  # it draws as its number would
            return (self.bits(like) < ((p * 2**32).long() - 2**31).int()) | (p == 1)
        if isinstance(p, Tensor) or p == 1:
            return self.uniform(like) < p
        return self.bits(like) < int(p * 2**32) - 2**31


def require(condition: Tensor, message: str) -> None:
    """Raise an error now, or mark the compiled step, unless the condition holds everywhere."""
    torch.ops.aten._assert_async.msg(condition.all(), message)


def _mix(x: Tensor) -> Tensor:
    return _fold(_fold(_fold(x, 16) * _FIRST, 15) * _SECOND, 15)


def _fold(x: Tensor, shift: int) -> Tensor:
    return x ^ ((x >> shift) & (2 ** (32 - shift) - 1))


def _integers(draws: Draws, like: Tensor, *arguments: Any) -> Tensor:
    *given, high = (argument for argument in arguments if isinstance(argument, int))
    low = sum(given)
    if high - low > 2**24:  # of which 32 bits would favour some
        return sample("randint", draws.seed(), torch.zeros_like(like), torch.tensor([low, high]))
    return (((draws.bits(like).long() + 2**31) * (high - low)) >> 32) + low


def _any_integers(draws: Draws, like: Tensor, x: Tensor, *bounds: int | None) -> Tensor:
    if not bounds or bounds[-1] is None:
        return sample("random", draws.seed(), torch.zeros_like(like), torch.tensor(bounds[:1], dtype=torch.int64))
    return _integers(draws, like, *bounds)


def _randomised_relu(
    draws: Draws,
    like: Tensor,
    x: Tensor,
    noise: Tensor,
    low: float = 1 / 8,
    high: float = 1 / 3,
    training: bool = False,
) -> Tensor:
    if not training:
        return torch.nn.functional.leaky_relu(x, (low + high) / 2)
    return x * noise.copy_(torch.where(x <= 0, draws.uniform(x) * (high - low) + low, 1))


def _by_pytorch(name: str) -> Callable[..., Tensor]:
    return lambda draws, like, *parameters: sample(name, draws.seed(), *parameters)


def _permutation(draws: Draws, like: Tensor, count: int) -> Tensor:
    if count > LONGEST_RANKING:
        return sample("randperm", draws.seed(), torch.tensor(count))
    return ranks(draws.bits(like))


def _multinomial(draws: Draws, like: Tensor, weights: Tensor, count: int, replacement: bool = False) -> Tensor:
    """A race, in which each category arrives after an exponential time with its weight as the rate."""
    largest = weights.amax(-1, keepdim=True)
    require((weights >= 0) & (largest > 0) & (largest < math.inf), "weights must be finite, and at least 0")
    if not replacement and count > 1:
        return (weights / largest / draws.exponential(weights)).topk(count).indices
    races = (weights / largest).unsqueeze(-2).expand(*like.shape, -1)
    return (races / draws.exponential(races)).argmax(-1)


def _normal(draws: Draws, like: Tensor, mean: Tensor | float, std: Tensor | float = 1.0, size: Any = None) -> Tensor:
    if isinstance(std, Tensor):
        require(std >= 0, "a standard deviation must be at least 0")
    return draws.normal(like) * std + mean


def _cauchy(draws: Draws, like: Tensor, x: Tensor, median: float = 0.0, scale: float = 1.0) -> Tensor:
    return (math.pi * (draws.uniform(like).double() + (2.0**-25 - 0.5))).tan() * scale + median


# Each is given the draws, a tensor like the result, and the operator's own arguments.
DISTRIBUTIONS: dict[str, Callable[..., Tensor]] = {
    "_sample_dirichlet": _by_pytorch("dirichlet"),
    "_standard_gamma": _by_pytorch("gamma"),
    "bernoulli": lambda draws, like, x, p=None: draws.bernoulli(like, x if p is None else p),
    "bernoulli_": lambda draws, like, x, p=0.5: draws.bernoulli(like, p),
    "binomial": _by_pytorch("binomial"),
    "cauchy_": _cauchy,
    "exponential_": lambda draws, like, x, rate=1.0: draws.exponential(like) / rate,
    "geometric_": lambda draws, like, x, p: (draws.exponential(like) / -math.log1p(-p)).ceil(),
    "log_normal_": lambda draws, like, x, mean=1.0, std=2.0: _normal(draws, like, mean, std).exp(),
    "multinomial": _multinomial,
    "normal": _normal,
    "normal_": lambda draws, like, x, mean=0.0, std=1.0: draws.normal(like) * std + mean,
    "poisson": _by_pytorch("poisson"),
    "rand": lambda draws, like, size: draws.uniform(like),
    "rand_like": lambda draws, like, x: draws.uniform(like),
    "randint": _integers,
    "randint_like": _integers,
    "random_": _any_integers,
    "randperm": _permutation,
    "randn": lambda draws, like, size: draws.normal(like),
    "randn_like": lambda draws, like, x: draws.normal(like),
    "rrelu_with_noise": _randomised_relu,
    "rrelu_with_noise_": _randomised_relu,
    "uniform_": lambda draws, like, x, low=0.0, high=1.0: draws.uniform(like) * (high - low) + low,
}
