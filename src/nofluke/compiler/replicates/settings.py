"""The settings of the whole process, which replicates may take together only as long as they all choose the same."""

import os
import sys
from pathlib import Path
from typing import Any

_WITHOUT_EFFECT = os.fsencode("PYTHONHASHSEED")  # which scripts set to their seed, long after Python has read it
_IN_TORCH = {
    "are_deterministic_algorithms_enabled": "use_deterministic_algorithms",
    "is_anomaly_enabled": "set_anomaly_enabled",
    "get_num_threads": "set_num_threads",
}


class Settings:
    def __init__(self) -> None:
        self._folder, self._in_torch = Path.cwd(), _in_torch()
        self._chosen: dict[Any, Any] = {}

    def are_steady(self) -> bool:
        """Whether each is as it was when this was first asked. Imports add variables to the environment."""
        now = {**os.environ._data, _WITHOUT_EFFECT: None, **_in_torch()}  # type: ignore[attr-defined]
        if now != self._chosen:
            self._chosen = now | self._chosen
        return now == self._chosen and os.getcwd() == str(self._folder)  # noqa: PTH109

    def restore(self) -> None:
        self._chosen = {}
        os.chdir(self._folder)
        for getter, value in self._in_torch.items() - _in_torch().items():
            getattr(sys.modules["torch"], _IN_TORCH[getter])(value)


def _in_torch() -> dict[str, Any]:
    torch = sys.modules.get("torch")
    return {getter: getattr(torch, getter)() for getter in _IN_TORCH} if torch else {}
