"""A trained variant: weights, predictions and loss curves, in a file of arrays for each work item."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property, lru_cache
from pathlib import Path

from pydantic import BaseModel

from nofluke.config.folders import RUNS
from nofluke.config.params import suite_and_task
from nofluke.data.rows import Array
from nofluke.engine.plan.specs import TrainSpec
from nofluke.errors import UserError
from nofluke.project.storage.files import FORMAT, open_arrays, read_versioned, with_wide_types
from nofluke.project.storage.migrations import upgraded_run, upgraded_weights


class Cost(BaseModel):
    parameters: int | None
    steps: int | None  # updates, for a replicate on average
    method: str


class RunRecord(BaseModel):
    format: int = FORMAT
    spec: TrainSpec
    fingerprint: str  # of the spec, as the version that trained it wrote it
    data: list[str]  # the digests of the rows that it was trained on
    costs: list[Cost]  # for each trial


def run_folder(study: str, variant: str) -> Path:
    """A suite's variant has a folder for each task."""
    study, task = suite_and_task(study)
    return RUNS / study / variant / task


def is_run(folder: Path) -> bool:
    """Whether nofluke wrote this folder, as opposed to the user."""
    try:
        spec = upgraded_run(read_versioned(folder / "about.json"))["spec"]
        return run_folder(spec["study"], spec["name"]) == folder
    except UserError, LookupError, TypeError:
        return False


def key(trial: int, replicate: int, kind: str, name: str) -> str:
    """An array's name. docs/architecture.md lists the kinds."""
    return f"{trial}/{replicate}/{kind}/{name}"


def by_prefix(keys: Iterable[str]) -> dict[str, list[str]]:
    """The names under each trial, replicate and kind."""
    names = defaultdict(list)
    for each in keys:
        *head, name = each.split("/", 3)
        names["/".join([*head, ""])].append(name)
    return names


class Run(ABC):
    """A trained variant's arrays, in files or in memory."""

    about: RunRecord

    @abstractmethod
    def arrays(self, trial: int, replicate: int, kind: str) -> dict[str, Array]: ...


class StoredRun(Run):
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.about = RunRecord.model_validate(upgraded_run(read_versioned(folder / "about.json")))
        self._open = lru_cache(maxsize=1)(open_arrays)  # replicates are read in turn, and a file holds several

    @cached_property
    def _index(self) -> dict[str, tuple[Path, list[str]]]:
        files = sorted(self.folder.glob("*.safetensors"))
        return {prefix: (file, names) for file in files for prefix, names in by_prefix(self._open(file).keys()).items()}

    def has(self, trial: int, replicate: int) -> bool:
        return any(key(trial, replicate, kind, "") in self._index for kind in ("predictions", "summaries", "scores"))

    def arrays(self, trial: int, replicate: int, kind: str) -> dict[str, Array]:
        prefix = key(trial, replicate, kind, "")
        if prefix not in self._index:
            return {}
        file, names = self._index[prefix]
        found = with_wide_types({name: self._open(file).get_tensor(prefix + name) for name in names})
        return upgraded_weights(found, self.about.format, self.about.spec, trial) if kind == "weights" else found
