"""Makes a GPU give the same result on every run, at full precision."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch


@contextmanager
def reproducible_kernels(device: str) -> Iterator[None]:
    """Make a GPU's kernels repeatable, and keep them in full precision.

    By default, cuDNN rounds to TF32, and some kernels add in whatever order their threads finish.
    """
    if device != "cuda":
        yield
        return
    was_on, only_warned = (
        torch.are_deterministic_algorithms_enabled(),
        torch.is_deterministic_algorithms_warn_only_enabled(),
    )
    torch.use_deterministic_algorithms(True, warn_only=True)
    try:
        with torch.backends.cudnn.flags(enabled=True, benchmark=False, deterministic=True, allow_tf32=False):
            yield
    finally:
        torch.use_deterministic_algorithms(was_on, warn_only=only_warned)
