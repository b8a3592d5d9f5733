"""Tie a process's life to another's."""

import os
import threading
import time
from contextlib import suppress

import psutil


def exit_with(process: psutil.Process) -> None:
    """End this process, and all that it started, as soon as another ends."""

    def watch() -> None:
        with suppress(psutil.NoSuchProcess):
            while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                time.sleep(0.2)
        for child in psutil.Process().children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                child.kill()
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
