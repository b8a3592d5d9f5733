"""What was measured on, and how much memory a tree of processes takes."""

import platform
import re
import threading
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from nofluke.engine.plan.code import installed_version
from nofluke.engine.workers.local import cores


def hardware() -> dict:
    listing = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", listing.read_text()) if listing.is_file() else None
    return {
        "processor": model[1] if model else platform.processor(),
        "cores": cores(),
        "system": f"{platform.system()} {platform.machine()}",
        "versions": {name: installed_version(name) for name in ("torch", "jax", "keras", "numpy")},
    }


@contextmanager
def peak_memory():
    """Yields a list whose one entry becomes the most MB that this process's descendants held together.

    Memory that forked processes share is counted once.
    """
    peak, done = [0], threading.Event()

    def sample():
        while not done.wait(0.5):
            with suppress(psutil.Error):
                held = sum(_held(child) for child in psutil.Process().children(recursive=True))
                peak[0] = max(peak[0], held // 2**20)

    threading.Thread(target=sample, daemon=True).start()
    try:
        yield peak
    finally:
        done.set()


def _held(process: psutil.Process) -> int:
    memory = process.memory_full_info()
    return getattr(memory, "pss", memory.rss)
