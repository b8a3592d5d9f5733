"""The files and library versions that a stage spec was planned with."""

import hashlib
from importlib import import_module, metadata
from pathlib import Path

from nofluke.config.imports import PACKAGE
from nofluke.config.settings import Settings
from nofluke.errors import UserError

_TEXT = {".py", ".csv", ".tsv", ".txt", ".json", ".html", ".md", ".tex"}


class Code(Settings):
    package: dict[str, str]  # nofluke's files and their hashes
    project: dict[str, str]  # the user's
    versions: dict[str, str]

    def changes(self) -> list[str]:
        """What is no longer as it was when it was fingerprinted."""
        hashes = {PACKAGE / name: hashed for name, hashed in self.package.items()}
        hashes |= {Path(name): hashed for name, hashed in self.project.items()}
        edited = [str(path) for path, was in hashes.items() if not path.is_file() or file_hash(path) != was]
        return edited + [
            f"{name} ({installed_version(name)}, not {version})"
            for name, version in self.versions.items()
            if installed_version(name) != version
        ]

    def import_torch(self) -> None:
        """If the code uses it at all. A function that imported it only when called would find it unseeded."""
        if "torch" in self.versions:
            import_module("torch")

    def verify(self) -> None:
        """DVC hashes a stage's dependencies only after it ends, so each stage checks at both ends."""
        if changes := self.changes():
            raise UserError(
                f"changed since the plan was made: {', '.join(changes)}. "
                "Nothing was saved from it; `nofluke run` plans afresh."
            )


def file_hash(path: Path) -> str:
    """The same for a text file whatever its line endings."""
    content = path.read_bytes()
    if path.suffix.lower() in _TEXT:
        content = content.replace(b"\r\n", b"\n")
    return hashlib.sha256(content).hexdigest()[:16]


def installed_version(distribution: str) -> str:
    """Without a build suffix such as `+cpu`."""
    try:
        return metadata.version(distribution).partition("+")[0]
    except metadata.PackageNotFoundError:
        return "absent"
