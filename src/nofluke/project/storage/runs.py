"""A trained variant: weights, predictions and loss curves, in a file of arrays for each work item."""

from functools import cached_property, lru_cache
from pathlib import Path

from nofluke.config.folders import RUNS
from nofluke.config.params import suite_and_task
from nofluke.data.rows import Array
from nofluke.engine.encoding import with_wide_types
from nofluke.engine.runs import Run, RunRecord, by_prefix, key
from nofluke.errors import UserError
from nofluke.project.storage.files import open_arrays, read_versioned
from nofluke.project.storage.migrations import upgraded_run, upgraded_weights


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
