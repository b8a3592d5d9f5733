"""The cache of trained replicates: a file for each replicate of each trial, named by all that decides it."""

import json
import os
import re
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from nofluke.engine.datasets import Dataset
from nofluke.engine.encoding import FORMAT
from nofluke.engine.plan.code import Code, installed_version
from nofluke.engine.plan.specs import FIRST_RACED, TrainSpec
from nofluke.engine.runs import Outcome
from nofluke.errors import UserError
from nofluke.hashing import short_hash
from nofluke.project.fingerprints.objects import object_hash
from nofluke.project.staleness import changed_code

_LIMIT_VARIABLE, _DEFAULT_GIGABYTES = "NOFLUKE_CACHE_GB", "2"
_ENTRY = re.compile(r"[0-9a-f]{32}\.replicate(\.\d+)?")  # with a number while it is being written
# Each of these says which replicates are wanted or how they are grouped, and changes none of them.
_NO_PART_OF_A_REPLICATE: Any = {
    "name": True,
    "study": True,
    "replicates": True,
    "trials": True,
    "ranges": True,
    "race": {"replicates": True, "scoring": {"data_config": {"replicates"}}},
    "scoring": {"data_config": {"replicates"}},
}


class ReplicateCache:
    """The least recently used entries go when a run has ended, until the rest are within the limit."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._limit = folder, _limit()
        self._loaded = cache(_unless_changed)

    def read(self, key: str) -> Outcome | None:
        """Return an entry, unless it is missing, is damaged, or was trained with a library or file that has changed."""
        path = self._path(key)
        try:
            checksum, _, content = path.read_bytes().partition(b"\n")
        except FileNotFoundError:
            return None
        if checksum.decode("latin-1") != short_hash(content):
            return None
        header, loaded, arrays = content.split(b"\n", 2)
        if (current := self._loaded(loaded)) is None:
            return None
        with suppress(OSError):  # the folder is read-only
            os.utime(path)
        return Outcome(arrays, loaded=current, **json.loads(header))

    def write(self, key: str, outcome: Outcome) -> None:
        header = json.dumps({name: getattr(outcome, name) for name in ("parameters", "steps", "methods", "seconds")})
        content = b"\n".join([header.encode(), outcome.loaded.model_dump_json().encode(), outcome.arrays])
        self._folder.mkdir(parents=True, exist_ok=True)
        draft = Path(f"{self._path(key)}.{os.getpid()}")
        draft.write_bytes(short_hash(content).encode() + b"\n" + content)
        draft.replace(self._path(key))

    def trim(self) -> None:
        entries = []
        for path in self._folder.glob("*.replicate*"):
            with suppress(FileNotFoundError):  # another run has removed it
                entries += [(path.stat(), path)] if _ENTRY.fullmatch(path.name) else []
        total = 0
        for status, path in sorted(entries, key=lambda entry: entry[0].st_mtime_ns, reverse=True):
            total += status.st_size
            if total > self._limit:
                path.unlink(missing_ok=True)

    def _path(self, key: str) -> Path:
        return self._folder / f"{key}.replicate"


class VariantCache:
    """One variant's view of the cache. `rows` gives a hash of a replicate's rows."""

    def __init__(self, shared: ReplicateCache, spec: TrainSpec, data: Dataset, rows: Callable[[int], str]) -> None:
        self._shared, self._rows = shared, rows
        common = object_hash(
            [
                FORMAT,
                sys.version,
                installed_version("nofluke"),
                spec.model_dump(exclude=_NO_PART_OF_A_REPLICATE),
                data.metadata.model_dump(),
            ]
        )
        self._trials = [object_hash([common, _settings(spec, index, data)]) for index in range(len(spec.trials))]

    def get(self, trial: int, replicate: int) -> Outcome | None:
        return self._shared.read(self._key(trial, replicate))

    def put(self, trial: int, replicate: int, outcome: Outcome) -> None:
        self._shared.write(self._key(trial, replicate), outcome)

    def _key(self, trial: int, replicate: int) -> str:
        rows = self._rows(replicate if replicate < FIRST_RACED else 0)  # a race's are those, or drawn by the same task
        return self._trials[trial] + short_hash(f"{replicate} {rows}".encode())


def _settings(spec: TrainSpec, index: int, data: Dataset) -> dict[str, Any]:
    """A trial's settings. The number of replicates counts only where it may place the origins of its own rows."""
    trial = spec.trials[index]
    settings = trial.model_dump(exclude={"setting", "group", "point", "tuned"})
    may_roll = data.metadata.design == "rolling" or trial.setting.keys() & {"data.task", "data.time"}
    if trial.data_config and not may_roll:
        del settings["data_config"]["replicates"]
    return settings


def _unless_changed(encoded: bytes) -> Code | None:
    loaded = Code.model_validate_json(encoded)
    return None if changed_code(loaded) else loaded


def _limit() -> float:
    given = os.environ.get(_LIMIT_VARIABLE, _DEFAULT_GIGABYTES)
    if not re.fullmatch(r"\d+(\.\d+)?", given):
        raise UserError(f"{_LIMIT_VARIABLE} should be a number of gigabytes, such as 10, not {given!r}")
    return float(given) * 1e9
