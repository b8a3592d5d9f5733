"""Which of PyTorch's generators a step draws from, and how far into each one's stream it is."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from typing import Any

import torch
from torch import Tensor

from nofluke.compiler.errors import CannotCompile
from nofluke.compiler.internals import DispatchMode, Operator, unwatched
from nofluke.compiler.record.draws import DISTRIBUTIONS, Draws

_SETS_A_SEED = "it sets PyTorch's random seed"


class _Stream:
    """The generator is moved on at each draw, and its state stands for the count of numbers drawn.

    Code that winds it back, as checkpointing does, then gets the same numbers again.
    """

    def __init__(self, generator: torch.Generator) -> None:
        self.generator, self.first_state = generator, generator.get_state()
        self.draws: Draws | None = None
        self.counts: dict[bytes, int] = {}
        self.latest = b""
        self.move_on(0)  # away from any state that a seed gives

    def position(self) -> bytes:
        with unwatched():
            return self.generator.get_state().numpy().tobytes()

    def move_on(self, drawn: int) -> None:
        with unwatched():
            torch.rand((), generator=self.generator)
        if (position := self.position()) not in self.counts:
            self.counts[position], self.latest = drawn, position


class Generators:
    """The default generator is number 0, and the step's own follow. `key_of` gives the key for a number."""

    def __init__(self, own: list[torch.Generator], key_of: Callable[[int], Tensor]) -> None:
        self._streams = [_Stream(generator) for generator in (torch.default_generator, *own)]
        self._key_of = key_of
        self.made_one = False  # whether the step drew from a generator that it made itself

    def draw(
        self,
        mode: AbstractContextManager[Any],
        func: Operator,
        args: Any,
        kwargs: dict[str, Any],
        made: Callable[[Tensor], None],
    ) -> Tensor:
        """Compute a random operator by hashing, under the mode. `made` is told of a new tensor for the result."""
        name = func.overloadpacket.__name__
        if name not in DISTRIBUTIONS:
            raise CannotCompile(f"the compiler does not cover the random operator `{name}`")
        given = next((value for value in (*args, *kwargs.values()) if isinstance(value, torch.Generator)), None)
        number = self._number_of(given)
        stream = self._streams[number]
        if (position := stream.position()) not in stream.counts:
            raise CannotCompile(_SETS_A_SEED)
        draws = stream.draws = stream.draws or Draws(self._key_of(number))
        draws.drawn, result, state = stream.counts[position], args[0], stream.generator.get_state()
        if not name.endswith("_"):
            result = func(*args, **kwargs).zero_()  # for its shape and type
            made(result)
        with mode:
            result.copy_(
                DISTRIBUTIONS[name](draws, result, *(value for value in args if value is not given or not given))
            )
        stream.generator.set_state(state)
        stream.move_on(draws.drawn)
        return result

    def require_no_seeding(self) -> None:
        if any(stream.position() != stream.latest for stream in self._streams):
            raise CannotCompile(_SETS_A_SEED)

    def restore(self) -> None:
        for stream in reversed(self._streams):
            stream.generator.set_state(stream.first_state)

    def _number_of(self, generator: torch.Generator | None) -> int:
        if generator is None:
            return 0
        for number, stream in enumerate(self._streams):
            if stream.generator._cdata == generator._cdata:  # type: ignore[attr-defined]
                return number
        self.made_one = True
        return 0


class Drawing(DispatchMode):
    """Leaves every operator to PyTorch, except that random ones give what they would in a compiled step."""

    def __init__(self, generators: Generators) -> None:
        super().__init__()
        self._generators = generators

    def __torch_dispatch__(self, func: Operator, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if _is_hashed(func):
            return self._generators.draw(nullcontext(), func, args, kwargs or {}, made=lambda tensor: None)
        return func(*args, **kwargs or {})


@cache
def _is_hashed(operator: Operator) -> bool:
    return torch.Tag.nondeterministic_seeded in operator.tags and operator.overloadpacket.__name__ in DISTRIBUTIONS
