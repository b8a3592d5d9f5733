"""Each replicate's random streams."""

import random
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Literal, NamedTuple, get_args

import numpy as np

Stream = Literal["data", "weights", "batches", "dropout", "validation", "guess", "features", "prediction", "augment"]
_STREAMS = get_args(Stream)


class Seeds(NamedTuple):
    """One replicate's random streams, which depend on the study's seed and its own number alone."""

    study: int
    replicate: int
    init: int = 0

    def rng(self, stream: Stream) -> np.random.Generator:
        key = (self.replicate, _STREAMS.index(stream), self.init if stream == "weights" else 0)
        return np.random.default_rng(np.random.SeedSequence(self.study, spawn_key=key))

    def integer(self, stream: Stream) -> int:
        return int(self.rng(stream).integers(2**31))


def seed_libraries(seed: int) -> None:
    """Seed the global generators of Python, NumPy and PyTorch."""
    random.seed(seed)
    np.random.seed(seed)
    if torch := sys.modules.get("torch"):
        # `manual_seed` takes a hundred times as long, to queue the same for devices that are not there.
        (torch.manual_seed if torch.accelerator.is_available() else torch.default_generator.manual_seed)(seed)


@contextmanager
def preserving_generators() -> Iterator[None]:
    """Leave the global generators as they were."""
    python, numpy, torch = random.getstate(), np.random.get_state(), sys.modules.get("torch")
    try:
        with (
            torch.random.fork_rng(range(torch.cuda.device_count() * torch.cuda.is_initialized()))
            if torch
            else nullcontext()
        ):
            yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)
