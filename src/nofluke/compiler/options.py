"""What nofluke's own steps may say about themselves."""

from collections.abc import Callable
from typing import Any, NamedTuple


class Options(NamedTuple):
    compiled: bool = True
    strict: bool = False  # raise CannotCompile, where PyTorch would take every step
    steps: int | None = None  # how many there will be, at most
    seed: int | None = None  # of the step's draws, in place of PyTorch's generator
    seed_states: tuple[Any, ...] = ()  # tensors that Keras seeds generators from, whose draws the step's key makes
    varying: frozenset[str] = frozenset()  # attributes in which replicates differ, though their steps do not
    evaluates: bool = False  # it then has no part in what a group reports, and its draws have to be PyTorch's own
    # Is called in the step's place, unless that is compiled and so known to change nothing.
    instead: Callable[..., Any] | None = None
