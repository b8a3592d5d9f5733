"""Where things are kept, and how they are written whole or not at all."""

import hashlib
import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open

from nofluke.config.folders import SCRATCH
from nofluke.engine.encoding import FORMAT
from nofluke.errors import UserError


@contextmanager
def drafting(target: Path) -> Iterator[Path]:
    """A scratch path to write a file or a folder at, before it is moved to `target`."""
    draft = SCRATCH / "drafts" / "+".join(target.parts)
    remove(draft)
    draft.parent.mkdir(parents=True, exist_ok=True)
    try:
        yield draft
    finally:
        remove(draft)


def remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    path.write_text(text, encoding="utf-8", newline="\n")


def publish(target: Path, text: str) -> None:
    """Replace one of nofluke's or DVC's own files at a stroke. Stages write their outputs through `ownership`."""
    with drafting(target) as draft:
        write_text(draft, text)
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.move(draft, target)


def open_arrays(path: Path) -> Any:
    try:
        return safe_open(path, "np")
    except SafetensorError:
        raise UserError(f"{path} has changed since it was written: `nofluke run` makes it again") from None


def read_versioned(path: Path) -> dict[str, Any]:
    if not path.is_file():
        raise UserError(f"{path} is missing: `nofluke run` makes it")
    return parse_versioned(path.read_text(encoding="utf-8"), str(path))


def parse_versioned(text: str, source: str) -> dict[str, Any]:
    try:
        content = json.loads(text)
        version = content["format"]
    except ValueError, KeyError, TypeError:
        raise UserError(f"{source} is damaged: `nofluke run` makes it again") from None
    if version not in range(1, FORMAT + 1):
        raise UserError(f"{source} has format {version}, and this nofluke reads up to {FORMAT}: upgrade nofluke")
    return content


def digest(files: list[Path]) -> str:
    total = hashlib.sha256()
    for file in files:
        with file.open("rb") as stream:
            total.update(hashlib.file_digest(stream, "sha256").digest())
    return total.hexdigest()[:16]
