"""How long training took. It differs from run to run, so it is kept apart from the results."""

from nofluke.config.folders import SCRATCH
from nofluke.project.storage.files import publish

_FOLDER = SCRATCH / "seconds"


def record_seconds(fingerprint: str, seconds: float) -> None:
    publish(_FOLDER / fingerprint, f"{seconds:.2f}")


def recorded_seconds(fingerprint: str) -> float | None:
    """How long a variant took to train, or None unless it was trained in this folder."""
    path = _FOLDER / fingerprint
    return float(path.read_text()) if path.is_file() else None
