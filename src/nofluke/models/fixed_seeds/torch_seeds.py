"""Under which seeds a replicate's own code makes its PyTorch parameters."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache

_seeds: ContextVar[set[int] | None] = ContextVar("parameter_seeds", default=None)


@contextmanager
def parameter_seeds() -> Iterator[set[int]]:
    """Collect the seeds under which PyTorch parameters are made.

    Two replicates with the same ones start from the same weights, whatever else their seeds change.
    """
    if "torch" in sys.modules:
        _install_hook()
    seeds: set[int] = set()
    token = _seeds.set(seeds)
    try:
        yield seeds
    finally:
        _seeds.reset(token)


@cache
def _install_hook() -> None:
    torch = sys.modules["torch"]

    def hook(*_: object) -> None:
        if (seeds := _seeds.get()) is not None:
            seeds.add(torch.initial_seed())

    torch.nn.modules.module.register_module_parameter_registration_hook(hook)
