"""A trained variant: weights, predictions and loss curves, in a few files of arrays for each trial."""

from collections import deque
from collections.abc import Callable, Iterable
from functools import cached_property, lru_cache
from itertools import groupby
from operator import itemgetter
from pathlib import Path

import safetensors.numpy

from nofluke.config.folders import RUNS
from nofluke.config.params import suite_and_task
from nofluke.data.rows import Array
from nofluke.engine.encoding import with_wide_types
from nofluke.engine.runs import Run, RunRecord, by_prefix, key
from nofluke.errors import UserError
from nofluke.project.storage.files import digest, open_arrays, read_versioned, write_text
from nofluke.project.storage.migrations import upgraded_run, upgraded_weights

_FILE_BYTES = 2**26  # after which a trial's replicates go on in another file


def run_folder(study: str, variant: str) -> Path:
    """Where a variant's run is stored. In a suite it has a folder for each task."""
    study, task = suite_and_task(study)
    return RUNS / study / variant / task


def is_run(folder: Path) -> bool:
    """Whether nofluke wrote this folder, as opposed to the user."""
    try:
        spec = upgraded_run(read_versioned(folder / "about.json"))["spec"]
        return run_folder(spec["study"], spec["name"]) == folder
    except UserError, LookupError, TypeError:
        return False


def write_run(
    folder: Path, about: RunRecord, trained: Iterable[tuple[int, int]], arrays_of: Callable[[int, int], bytes]
) -> None:
    """Write the trained replicates of each trial. The files depend on their arrays alone, not on how they came."""
    folder.mkdir()
    for trial, keys in groupby(sorted(trained), key=itemgetter(0)):
        waiting = deque(replicate for _, replicate in keys)
        while waiting:
            file = folder / f"trial_{trial}_replicate_{waiting[0]}.safetensors"
            arrays, size = dict[str, Array](), 0
            while waiting and size < _FILE_BYTES:
                replicate = waiting.popleft()
                encoded = arrays_of(trial, replicate)
                arrays |= {
                    f"{trial}/{replicate}/{name}": array for name, array in safetensors.numpy.load(encoded).items()
                }
                size += len(encoded)
            file.write_bytes(safetensors.numpy.save(arrays))
            about.files[file.name] = digest([file])
    write_text(folder / "about.json", about.model_dump_json(indent=1))


class StoredRun(Run):
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.about = RunRecord.model_validate(upgraded_run(read_versioned(folder / "about.json")))
        self._open = lru_cache(maxsize=1)(open_arrays)  # replicates are read in turn, and a file holds several

    @cached_property
    def _index(self) -> dict[str, tuple[Path, list[str]]]:
        files = sorted(self.folder.glob("*.safetensors"))
        return {prefix: (file, names) for file in files for prefix, names in by_prefix(self._open(file).keys()).items()}

    def is_intact(self) -> bool:
        """Whether its files are as they were written."""
        return {file.name: digest([file]) for file in self.folder.glob("*.safetensors")} == self.about.files

    def arrays(self, trial: int, replicate: int, kind: str) -> dict[str, Array]:
        prefix = key(trial, replicate, kind, "")
        if prefix not in self._index:
            return {}
        file, names = self._index[prefix]
        found = with_wide_types({name: self._open(file).get_tensor(prefix + name) for name in names})
        return upgraded_weights(found, self.about.format, self.about.spec, trial) if kind == "weights" else found
