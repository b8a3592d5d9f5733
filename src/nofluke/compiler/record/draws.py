"""Random operators as hashes of a counter and a replicate's key.

They are written in integer tensor operations, so they are recorded and compiled like any others. A
replicate's draws then depend on its key alone, on any machine.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from nofluke.compiler.errors import CannotCompile
from nofluke.compiler.record.orderings import ranks
from nofluke.compiler.record.snapshot import whole_storage

# Multipliers with low bias, from Chris Wellons's hash prospector.
_FIRST, _SECOND = 0x21F0AAAD, 0x735A2D97
_GOLDEN = 0x61C88647  # odd, so that its multiples visit every 32-bit value


class Draws:
    """The random numbers of one call. `key` is two int32 values of state, which the first draw advances."""

    def __init__(self, key: Tensor) -> None:
        self._key, self._drawn = key, 0
        self._salts: Tensor | None = None
        self._first_state = self._latest_state = torch.get_rng_state()
        self._counters = {_identity(self._first_state): 0}

    @contextmanager
    def drawing(self) -> Iterator[None]:
        """Around each random operator. PyTorch's generator is moved on too, and its state stands for the counter.

        Code that winds the generator back, as checkpointing does, then gets the same numbers again.
        """
        state = torch.get_rng_state()
        if _identity(state) not in self._counters:
            raise CannotCompile("it sets PyTorch's random seed")
        self._drawn = self._counters[_identity(state)]
        yield
        torch.set_rng_state(state)
        torch.rand(())
        if _identity(state := torch.get_rng_state()) not in self._counters:
            self._counters[_identity(state)], self._latest_state = self._drawn, state

    def finish(self) -> None:
        """Leave PyTorch's generator as it was."""
        if not torch.equal(torch.get_rng_state(), self._latest_state):
            raise CannotCompile("it sets PyTorch's random seed")
        torch.set_rng_state(self._first_state)

    def bits(self, like: Tensor) -> Tensor:
        if self._salts is None:
            advance(self._key)
            self._salts = _mix(self._key + _mix(self._key[0]) + self._key[1])
        counter = torch.empty_like(like, dtype=torch.int32)
        whole_storage(counter).copy_(torch.arange(self._drawn, self._drawn + like.numel()) * _GOLDEN)
        self._drawn += like.numel()
        return (_fold(_fold(counter + self._salts[0], 16) * _FIRST, 15) + self._salts[1]) * _SECOND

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
        if isinstance(p, Tensor) or p == 1:
            return self.uniform(like) < p
        return self.bits(like) < int(p * 2**32) - 2**31


def advance(key: Tensor) -> None:
    """To the next call's random numbers."""
    key += torch.tensor([_GOLDEN, _FIRST], dtype=torch.int32)


def require(condition: Tensor, message: str) -> None:
    """Raise an error now, or mark the compiled step, unless the condition holds everywhere."""
    torch.ops.aten._assert_async.msg(condition.all(), message)


def _identity(state: Tensor) -> bytes:
    return state.numpy().tobytes()


def _mix(x: Tensor) -> Tensor:
    return _fold(_fold(_fold(x, 16) * _FIRST, 15) * _SECOND, 15)


def _fold(x: Tensor, shift: int) -> Tensor:
    return x ^ ((x >> shift) & (2 ** (32 - shift) - 1))


def _integers(draws: Draws, like: Tensor, *arguments: Any) -> Tensor:
    *low, high = (each for each in arguments if isinstance(each, int))
    return (((draws.bits(like).long() + 2**31) * (high - sum(low))) >> 32) + sum(low)


def _permutation(draws: Draws, like: Tensor, count: int) -> Tensor:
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
    "bernoulli": lambda draws, like, x, p=None: draws.bernoulli(like, x if p is None else p),
    "bernoulli_": lambda draws, like, x, p=0.5: draws.bernoulli(like, p),
    "cauchy_": _cauchy,
    "exponential_": lambda draws, like, x, rate=1.0: draws.exponential(like) / rate,
    "geometric_": lambda draws, like, x, p: (draws.exponential(like) / -math.log1p(-p)).ceil(),
    "log_normal_": lambda draws, like, x, mean=1.0, std=2.0: _normal(draws, like, mean, std).exp(),
    "multinomial": _multinomial,
    "normal": _normal,
    "normal_": lambda draws, like, x, mean=0.0, std=1.0: draws.normal(like) * std + mean,
    "rand": lambda draws, like, size: draws.uniform(like),
    "rand_like": lambda draws, like, x: draws.uniform(like),
    "randint": _integers,
    "randint_like": _integers,
    "randperm": _permutation,
    "randn": lambda draws, like, size: draws.normal(like),
    "randn_like": lambda draws, like, x: draws.normal(like),
    "uniform_": lambda draws, like, x, low=0.0, high=1.0: draws.uniform(like) * (high - low) + low,
}
