"""Tells you whether one small model really beats another, and whether either beats guessing."""

from importlib import import_module
from typing import Any

# Looked up on first use, so that importing nofluke loads neither PyTorch nor SciPy.
_PUBLIC = {
    "PositionalEncoding": "nofluke.models.positions",
    "UserError": "nofluke.errors",
    "VolumePreservingAttention": "nofluke.models.volume_preserving",
    "load": "nofluke.project.trained",
    "verdict": "nofluke.scoring.existing",
}


def __getattr__(name: str) -> Any:
    if name not in _PUBLIC:
        raise AttributeError(f"module 'nofluke' has no attribute {name!r}")
    return getattr(import_module(_PUBLIC[name]), name)
