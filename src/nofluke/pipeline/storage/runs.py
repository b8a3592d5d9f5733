"""A trained variant: weights, predictions and loss curves, in a file of arrays for each work item."""

from collections import defaultdict
from pathlib import Path

from pydantic import BaseModel

from nofluke.config.folders import RUNS
from nofluke.data.rows import Array
from nofluke.errors import UserError
from nofluke.pipeline.storage.files import FORMAT, open_arrays, read_versioned
from nofluke.pipeline.storage.migrations import upgraded_run, upgraded_weights
from nofluke.plan.specs import TrainSpec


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
    return RUNS / study / variant


def is_run(folder: Path) -> bool:
    """Whether nofluke wrote this folder, as opposed to the user."""
    try:
        spec = upgraded_run(read_versioned(folder / "about.json"))["spec"]
        return run_folder(spec["study"], spec["name"]) == folder
    except (UserError, LookupError, TypeError):
        return False


def key(trial: int, replicate: int, kind: str, name: str) -> str:
    """An array's name. The kinds are weights, preparation, predictions, history, targets and scored."""
    return f"{trial}/{replicate}/{kind}/{name}"


class Run:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.about = RunRecord.model_validate(upgraded_run(read_versioned(folder / "about.json")))
        self._index: dict[str, tuple[Path, list[str]]] = {}
        for file in sorted(folder.glob("*.safetensors")):
            names = defaultdict(list)
            with open_arrays(file) as arrays:
                for full_name in arrays.keys():  # noqa: SIM118
                    *head, name = full_name.split("/", 3)
                    names["/".join([*head, ""])].append(name)
            self._index |= {prefix: (file, found) for prefix, found in names.items()}

    def arrays(self, trial: int, replicate: int, kind: str) -> dict[str, Array]:
        prefix = key(trial, replicate, kind, "")
        if prefix not in self._index:
            return {}
        file, names = self._index[prefix]
        with open_arrays(file) as arrays:
            found = {name: arrays.get_tensor(prefix + name) for name in names}
        return upgraded_weights(found, self.about.format, self.about.spec, trial) if kind == "weights" else found
