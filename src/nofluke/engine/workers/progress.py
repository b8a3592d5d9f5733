"""Progress bars on a terminal, a changing line in a notebook, and a plain line now and then anywhere else."""

import sys
import time
from dataclasses import dataclass, field
from typing import Self

from rich import progress as bars

from nofluke.console import console, say

_QUIET_SECONDS = 20


@dataclass
class _Bar:
    total: int = 0
    task: bars.TaskID | None = None  # from when its first replicates are being trained
    done: dict[int, float] = field(default_factory=dict)  # by ticket


class Progress:
    def __init__(self) -> None:
        columns = (
            "{task.description}",
            bars.BarColumn(),
            bars.TaskProgressColumn(),
            bars.TimeElapsedColumn(),
        )
        # It has no thread of its own, which could hold a lock when a worker is forked.
        self._display = bars.Progress(
            *columns, console=console, auto_refresh=False, transient=True, disable=not console.is_terminal
        )
        self._status = ""  # a notebook's changing line
        self._bars: dict[str, _Bar] = {}
        self._last_line = time.monotonic()

    def __enter__(self) -> Self:
        if console.is_terminal:
            self._display.start()
        return self

    def __exit__(self, *error: object) -> None:
        self._show_status("")
        if console.is_terminal:
            self._display.stop()

    def expect(self, name: str, replicates: int) -> None:
        self._bars.setdefault(name, _Bar()).total += replicates

    def update(self, name: str, ticket: int, replicates: float) -> None:
        bar = self._bars[name]
        bar.done[ticket] = replicates
        done = sum(bar.done.values())
        if bar.task is None:
            bar.task = self._display.add_task(f"  {name}")
        self._display.update(bar.task, completed=done, total=bar.total)
        if "ipykernel" in sys.modules:
            shares = {name: sum(bar.done.values()) / bar.total for name, bar in self._bars.items() if bar.done}
            self._show_status("  " + ", ".join(f"{name} {share:.0%}" for name, share in shares.items())[:100])
        elif not console.is_terminal and time.monotonic() > self._last_line + _QUIET_SECONDS and done < bar.total:
            self._line(f"{name}: {done / bar.total:.0%}")

    def refresh(self) -> None:
        self._display.refresh()

    def finish(self, name: str, summary: str) -> None:
        if (task := self._bars.pop(name, _Bar()).task) is not None:
            self._display.remove_task(task)
        self._line(f"{name}: {summary}")

    def _line(self, text: str) -> None:
        self._last_line = time.monotonic()
        self._show_status("")
        say(f"  {text}")

    def _show_status(self, text: str) -> None:
        if text != self._status:
            print(f"\r{text:{len(self._status)}}", end="" if text else "\r", flush=True)
            self._status = text
