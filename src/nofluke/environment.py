"""Settings of the process, and those that libraries read from its environment."""

import atexit
import ctypes
import gc
import os
import platform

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
    atexit.register(gc.freeze)


def configure_keras() -> None:
    """Call it before Keras is imported. Its own folder could name another backend or precision."""
    os.environ.update(KERAS_BACKEND="torch", KERAS_FLOATX="float32", KERAS_HOME=str(CACHE / "keras"))
    os.environ["KERAS_TORCH_DEVICE"] = "cpu"  # or it would take any GPU, whatever the recipe says
