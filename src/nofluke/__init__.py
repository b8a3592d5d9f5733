"""Tells you whether one small model really beats another, and whether either beats guessing."""

from typing import TYPE_CHECKING, Any

from nofluke.errors import UserError

if TYPE_CHECKING:
    from nofluke.api.comparing import compare
    from nofluke.api.loading import Replicate, load, load_curves
    from nofluke.api.result import Result
    from nofluke.compiler.step import step
    from nofluke.models.positions import PositionalEncoding
    from nofluke.models.programs.curve_log import log
    from nofluke.stats.existing import verdict
    from nofluke.studies.waves.volume_preserving import VolumePreservingAttention

__all__ = [
    "PositionalEncoding",
    "Replicate",
    "Result",
    "UserError",
    "VolumePreservingAttention",
    "compare",
    "load",
    "load_curves",
    "log",
    "step",
    "verdict",
]

# Each is imported on first use, so that importing nofluke loads neither PyTorch nor SciPy.
MODULES_OF_PUBLIC_NAMES = {
    "PositionalEncoding": "nofluke.models.positions",
    "Replicate": "nofluke.api.loading",
    "Result": "nofluke.api.result",
    "VolumePreservingAttention": "nofluke.studies.waves.volume_preserving",
    "compare": "nofluke.api.comparing",
    "load": "nofluke.api.loading",
    "load_curves": "nofluke.api.loading",
    "log": "nofluke.models.programs.curve_log",
    "step": "nofluke.compiler.step",
    "verdict": "nofluke.stats.existing",
}


def __getattr__(name: str) -> Any:
    from importlib import import_module

    if name not in MODULES_OF_PUBLIC_NAMES:
        raise AttributeError(f"module 'nofluke' has no attribute {name!r}")
    return getattr(import_module(MODULES_OF_PUBLIC_NAMES[name]), name)


def __dir__() -> list[str]:
    return __all__
