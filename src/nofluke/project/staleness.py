"""The one place that decides whether something is stale.

Work is current if its stage's spec is the one that the params and the code give now, and its inputs are
those that it read. Each function here asks that of another record, and returns the reason if it is not.
"""

import hashlib
import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from nofluke.config.folders import METRICS, RESULTS
from nofluke.config.imports import PACKAGE
from nofluke.config.training import DataConfig
from nofluke.engine.datasets import Dataset
from nofluke.engine.plan.code import Code, installed_version
from nofluke.engine.plan.specs import TrainSpec
from nofluke.errors import UserError
from nofluke.hashing import short_hash
from nofluke.project.fingerprints.hashes import content_hash, syntax_hash
from nofluke.project.fingerprints.loaded import recorded_loaded
from nofluke.project.plan import Stage
from nofluke.project.storage.datasets import StoredDataset
from nofluke.project.storage.runs import StoredRun


def changed_code(code: Code) -> list[str]:
    """The files and libraries that are no longer as they were planned."""
    ours = [PACKAGE / name for name, was in code.package.items() if not _has_syntax(PACKAGE / name, was)]
    users = [name for name, was in code.project.items() if not _has_content(Path(name), was)]
    versions = {name: installed_version(name) for name in code.versions}
    libraries = [
        f"{name} ({now}, not {code.versions[name]})" for name, now in versions.items() if now != code.versions[name]
    ]
    return [*map(str, ours), *users, *libraries]


def require_unchanged(code: Code) -> None:
    """DVC hashes a stage's dependencies only after it ends, so each stage checks at both ends."""
    if changes := changed_code(code):
        raise UserError(
            f"changed since the plan was made: {', '.join(changes)}. "
            "Nothing was saved from it; `nofluke run` plans afresh. A file that is named in `options` or "
            "`files` is taken as an input, so your code must not write to it."
        )


def why_run_is_stale(run: StoredRun, fingerprint: str | None, dataset: Dataset) -> str | None:
    if run.about.data != dataset.about.digests:
        return "its data"
    return None if run.about.fingerprint == fingerprint else "its settings or results"


def why_weights_are_stale(
    run: StoredRun, planned: TrainSpec, data_config: DataConfig, dataset: StoredDataset, scored: str | None
) -> str | None:
    """Say what has changed since a model was trained, if anything has.

    A newer nofluke or library is no reason here, since stored weights open in every later release.
    """
    trained = run.about.spec
    if edited := changed_code(Code(package={}, project=trained.code.project, versions={})):
        return ", ".join(edited)
    # Format 1 did not refit a variant that was tuned alone, and another default is no change to the params.
    ignored = {"group": True, "values": True, "training": {"compile"}, "point": True, "tuned": True}
    ignored |= {"refit": True} if run.about.format == 1 else {}
    how_it_ran: Any = dict.fromkeys(["code", "scoring", "same_start", "race"], True) | {"trials": {"__all__": ignored}}
    if planned.model_dump(exclude=how_it_ran) != trained.model_dump(exclude=how_it_ran):
        return "its params"
    return "its data" if data_config != dataset.about.data_config else why_run_is_stale(run, scored, dataset)


def why_results_are_stale(specs: Iterable[Stage], locked: dict[str, Any]) -> str | None:
    """Say why a study's results are stale, if they are.

    dvc.lock holds the hash of each spec that ran, and of all that it wrote.
    """
    for spec in specs:
        if spec.address not in locked:
            return f"{spec.address} has never run"
        if not has_run(spec, locked) or has_upgraded_library(spec):
            return f"the settings, code, data or library versions of {spec.address} have changed"
        for path, md5 in _locked_hashes(locked[spec.address]).items():
            in_git = Path(path).is_relative_to(RESULTS) or Path(path).is_relative_to(METRICS)
            if in_git and _hash_as_dvc(Path(path)) != md5:
                return f"{path} is missing or was edited"
    return None


def has_run(stage: Stage, locked: dict[str, Any]) -> bool:
    """Whether dvc.lock says that the stage last ran with this very spec."""
    hashes = _locked_hashes(locked[stage.address]) if stage.address in locked else {}
    return hashes.get(stage.path.as_posix()) == _md5(stage.encode())


def has_upgraded_library(stage: Stage) -> bool:
    """Whether a library that the stage loaded when it last ran here has another version now."""
    return any(changed_code(recorded_loaded(part.fingerprint)) for part in stage.parts)


def _locked_hashes(entry: dict[str, Any]) -> dict[str, str]:
    return {file["path"]: file["md5"] for file in (*entry["deps"], *entry["outs"])}


def _has_syntax(path: Path, was: str) -> bool:
    return path.is_file() and syntax_hash(path) == was


def _has_content(path: Path, was: str) -> bool:
    """Whether a file still has this hash. Format 1 hashed most kinds of text file with their line endings."""
    return path.exists() and (content_hash(path) == was or (path.is_file() and short_hash(path.read_bytes()) == was))


def _hash_as_dvc(path: Path) -> str | None:
    """Line endings aside, since git may have changed them."""
    if path.is_dir():
        files = [file for file in sorted(path.iterdir()) if file.name[0] != "."]
        return f"{_md5(json.dumps([{'md5': _hash_as_dvc(file), 'relpath': file.name} for file in files]).encode())}.dir"
    if not path.is_file():
        return None
    return _md5(path.read_bytes() if path.suffix == ".png" else path.read_bytes().replace(b"\r\n", b"\n"))


def _md5(content: bytes) -> str:
    return hashlib.md5(content, usedforsecurity=False).hexdigest()
