"""Settings of the process, and those that libraries read from its environment."""

import atexit
import ctypes
import gc
import os
import platform
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from platformdirs import user_cache_path

CACHE = user_cache_path("nofluke")

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # from malloc.h


def keep_freed_memory() -> None:
    """Or glibc hands each large tensor's memory back, only to fault it in again at the next step."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(_M_MMAP_THRESHOLD, 2**25)
        ctypes.CDLL(None).mallopt(_M_TRIM_THRESHOLD, 2**28)


def collect_garbage_rarely() -> None:
    """Walking PyTorch's and MLflow's objects, on import and again at exit, would be half of a short command."""
    gc.set_threshold(50_000)
    atexit.register(_skip_last_collection)


def _skip_last_collection() -> None:
    """Only Python keeps stderr, since a library built with nanobind, such as Triton, would list the rest as leaks."""
    gc.freeze()
    with suppress(OSError):  # stderr is closed
        sys.stderr = os.fdopen(os.dup(2), "w", buffering=1, errors="backslashreplace", closefd=False)
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)


def configure_keras() -> None:
    """Call it before Keras is imported. Its own folder could name another backend or precision."""
    os.environ.update(KERAS_BACKEND="torch", KERAS_FLOATX="float32", KERAS_HOME=str(CACHE / "keras"))
    os.environ["KERAS_TORCH_DEVICE"] = "cpu"  # or it would take any GPU, whatever the settings say


@contextmanager
def one_thread() -> Iterator[None]:
    """The number of threads changes rounding."""
    from threadpoolctl import threadpool_limits

    torch = sys.modules.get("torch")
    threads = torch and torch.get_num_threads()
    try:
        with threadpool_limits(1):
            if torch:
                torch.set_num_threads(1)
            yield
    finally:
        if torch:
            torch.set_num_threads(threads)
