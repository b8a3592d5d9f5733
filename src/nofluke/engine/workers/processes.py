"""Start worker processes, and tie a process's life to another's."""

import gc
import os
import signal
import sys
import threading
import time
import warnings
from collections.abc import Callable
from concurrent.futures import BrokenExecutor, Future, ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from multiprocessing import get_context
from typing import Any, Self

import loky
import psutil

from nofluke.engine.workers.pickling import Parcel
from nofluke.environment import collect_garbage_rarely
from nofluke.errors import UserError

_ONE_THREAD = dict.fromkeys(["OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"], "1")
_received: Callable[[], Any]  # in the process of `call_apart`
_NEED_THEIR_THREADS = {"jaxlib", "tensorflow", "polars", "duckdb", "numba", "ray"}  # which a fork leaves behind


def process_context() -> Any:
    """Choose how to start processes: by a fork, which keeps all imports, or afresh where that is not safe."""
    torch = sys.modules.get("torch")
    unsafe = (
        sys.platform != "linux"
        or _NEED_THEIR_THREADS & sys.modules.keys()
        or (torch and torch.accelerator.is_available())
    )
    return loky.backend.get_context("loky") if unsafe else get_context("fork")


def start_pool(count: int, context: Any, initializer: Callable[..., object], *arguments: Any) -> Any:
    """Processes that ignore interrupts, and end with this one. Shut it down with `kill_workers=True`."""
    loky.process_executor._CURRENT_DEPTH = 0  # or it would not let a worker fork
    start = (os.getpid(), initializer, arguments)
    pool = loky.ProcessPoolExecutor(count, context=context, initializer=_start, initargs=start, env=_ONE_THREAD)
    # Its first task starts them. Forked from a thread that has used OpenMP, they would wait for that thread's team.
    with ThreadPoolExecutor(1) as fresh_thread, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "This process .* is multi-threaded", DeprecationWarning)
        fresh_thread.submit(pool.submit, os.getpid).result()
    return pool


def _start(parent: int, initializer: Callable[..., object], arguments: tuple[Any, ...]) -> None:
    os.environ.update(_ONE_THREAD)
    os.environ.setdefault("PYTHONFAULTHANDLER", "")  # or loky turns it on, and dies if stderr has been captured
    loky.process_executor._MAX_MEMORY_LEAK_SIZE = 10**15  # or it takes the import of PyTorch for a leak
    gc.freeze()  # or a collection would copy every page that it shares with its parent
    collect_garbage_rarely()
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the run ends its workers itself
    exit_with(psutil.Process(parent))
    initializer(*arguments)


class BackgroundProcess:
    """One more process, which gets ready for its work while this one does other things."""

    def __init__(self, get_ready: Callable[..., object] = lambda: None, *arguments: Any) -> None:
        self._pool = start_pool(1, process_context(), get_ready, *arguments)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._pool.shutdown(kill_workers=True)
        if isinstance(error, BrokenExecutor):
            raise UserError("a background process died or ran out of memory. Finished stages are kept.")

    def submit[Result](self, function: Callable[..., Result], *arguments: Any) -> Future[Result]:
        return self._pool.submit(function, *arguments)


def call_apart[Result](function: Callable[..., Result], *arguments: Any) -> Result:
    """Call a function in a new process, which is then ended. A forked one inherits the arguments, unpickled."""
    with BackgroundProcess(_receive, Parcel(partial(function, *arguments))) as process:
        return process.submit(_call_received).result()


def _receive(parcel: Parcel) -> None:
    global _received
    _received = parcel.objects


def _call_received() -> Any:
    try:
        return _received()
    finally:
        sys.stdout.flush()  # the process is about to be killed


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
