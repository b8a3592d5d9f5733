"""Settings that libraries read from the environment."""

import os

from platformdirs import user_cache_path

CACHE = user_cache_path("nofluke")

# Or glibc hands each large tensor's memory back, only to fault it in again at the next step.
ALLOCATOR = {"MALLOC_MMAP_THRESHOLD_": str(2**25), "MALLOC_TRIM_THRESHOLD_": str(2**28)}


def configure_keras() -> None:
    """Call it before Keras is imported. Its own folder could name another backend or precision."""
    os.environ.update(KERAS_BACKEND="torch", KERAS_FLOATX="float32", KERAS_HOME=str(CACHE / "keras"))
