"""Run one function for each replicate of a group."""

from collections.abc import Callable, Sequence
from contextvars import copy_context
from typing import TypeVar

Result = TypeVar("Result")


class Group:
    def __init__(
        self, shared: object, compile: bool = True, device: str = "cpu", on_alone: Callable[[], None] = lambda: None
    ) -> None:
        """`shared` leads to all that the replicates could have in common, such as their function and its options.

        `on_alone` is called once it is known that they gain nothing from each other's company. It may raise.
        """
        self._on_alone = on_alone
        self.reasons: set[str] = set()  # why steps ran as written
        self.compiled = False  # whether any step was compiled

    def run(self, functions: Sequence[Callable[[], Result]]) -> list[Result]:
        """Each function seeds the global generators itself, and may be started again from its beginning."""
        self._on_alone()
        self.reasons.add("it marks no step")
        return [copy_context().run(function) for function in functions]


def side_effect(reason: str) -> None:
    """Call this before doing what a compiled step would skip. PyTorch then takes that step."""
