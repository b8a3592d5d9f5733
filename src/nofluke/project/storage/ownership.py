"""Which files among a project's outputs nofluke wrote. No other file is ever deleted or overwritten.

A file is ours if this folder's ledger lists it, or if a record of ours does. The records cover files
that came by git or `dvc pull`, and the ledger those that a checkout left behind.
"""

import re
import shutil
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from nofluke.config.folders import DATA, LOOKS, METRICS, PLAN, REPORTS, RESULT_FILES, RESULTS, RUNS, SCRATCH
from nofluke.errors import UserError
from nofluke.project.storage.files import drafting, publish, write_text

_LEDGER = SCRATCH / "written.txt"
_ARRAYS = re.compile(r"(((point|trial)_\d+_)?replicate_\d+|inputs)\.safetensors")
_LITTER = {".DS_Store", "Thumbs.db"}  # which file browsers leave, and make again
_MOST_NAMED = 20


def refuse_foreign(outputs: Iterable[Path]) -> None:
    ledger = _read_ledger()
    foreign = [file for output in outputs for file in _files_in(output) if not _is_ours(file, ledger)]
    if foreign:
        names = [file.as_posix() for file in foreign[:_MOST_NAMED]]
        more = f"\n  and {len(foreign) - _MOST_NAMED} more" * (len(foreign) > _MOST_NAMED)
        raise UserError(
            "nofluke did not write these files, and they lie where it keeps its outputs:\n  "
            + "\n  ".join(names)
            + f"{more}\nThey were left as they are. Move them elsewhere, or give the study another name."
        )


def remove_own(*outputs: Path) -> None:
    """Remove the files that nofluke wrote among these outputs, and the folders that this leaves empty."""
    ledger = _read_ledger()
    ours = [file for output in outputs for file in _files_in(output) if _is_ours(file, ledger)]
    for file in ours:
        file.unlink()
    if ledger & set(ours):
        _write_ledger(ledger - set(ours))
    for folder in sorted((path for output in outputs for path in (output, *output.rglob("*"))), reverse=True):
        with suppress(OSError):
            folder.rmdir()


def keep_only(output: Path, parts: Collection[Path]) -> None:
    """Remove our files from a suite's output, apart from those of the tasks that it has now."""
    if output.is_dir() and output not in parts:
        remove_own(*(entry for entry in output.iterdir() if entry not in parts))


@contextmanager
def writing(output: Path) -> Iterator[Path]:
    """A path to write a file or a folder at, which replaces our part of `output` once all of it is there."""
    with drafting(output) as draft:
        yield draft
        moves = {file: output / file.relative_to(draft) for file in _files_in(draft)}
        refuse_foreign(moves.values())
        remove_own(output)
        if not output.is_relative_to(PLAN):
            _write_ledger(_read_ledger() | {target for target in moves.values() if not _ARRAYS.fullmatch(target.name)})
        for source, target in (moves if output.exists() else {draft: output}).items():
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.move(source, target)


def write_output(output: Path, text: str) -> None:
    with writing(output) as draft:
        write_text(draft, text)


def _files_in(output: Path) -> list[Path]:
    if output.is_dir() and not output.is_symlink():
        return sorted(path for path in output.rglob("*") if path.is_symlink() or not path.is_dir())
    return [output] if output.is_symlink() or output.exists() else []


def _is_ours(file: Path, ledger: set[Path]) -> bool:
    if file.is_dir():  # a link to a folder elsewhere
        return False
    return file in ledger or file.name in _LITTER or _is_in_a_record(file)


def _is_in_a_record(file: Path) -> bool:
    """Records are searched as text, so that one that is cut short or in conflict still counts."""
    folder, name = file.parent, file.name
    if folder.parent == PLAN:
        return file.suffix == ".json" and _says(file, f'"name": "{file.stem}"', '"package": {')
    # A suite's tasks lie a folder deeper.
    if DATA in folder.parents[:2] or RUNS in folder.parents[1:3] or LOOKS in folder.parents[1:3]:
        described = name in ("about.json", "table.parquet") and _says(folder / "about.json", '"format": ', '"seed": ')
        return described or bool(_ARRAYS.fullmatch(name))
    if folder.parent == REPORTS:
        pictured = [f'alt="{file.stem}"'] if file.suffix == ".svg" else []
        return bool(pictured or name in ("report.html", "table.tex")) and _says(
            folder / "report.html", "· nofluke<", *pictured
        )
    if folder.parent == METRICS:
        return file.suffix == ".json" and _says(
            RESULTS / folder.name / "study.json", '"data_digests"', f'"{file.stem}": {{'
        )
    if folder.parent == RESULTS and name == "report.md":
        return _says(file, f"## {folder.name}", "<summary>Settings and versions</summary>")
    if folder.parent == RESULTS:
        return name in RESULT_FILES and _says(folder / "study.json", '"data_digests"')
    if folder.parent.parent == RESULTS:
        return _says(folder.parent / "report.md", f"](plots/{name})", "<summary>Settings and versions</summary>")
    return False


def _says(record: Path, *phrases: str) -> bool:
    text = record.read_bytes() if record.is_file() else b""
    return all(phrase.encode() in text for phrase in phrases)


def _read_ledger() -> set[Path]:
    return set(map(Path, _LEDGER.read_text("utf-8").splitlines())) if _LEDGER.is_file() else set()


def _write_ledger(files: set[Path]) -> None:
    publish(_LEDGER, "".join(f"{name}\n" for name in sorted(map(Path.as_posix, files))))
