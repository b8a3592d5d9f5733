"""What `max_replicates` added: the rows and each variant that grew, whole, as they were at their last look."""

from pathlib import Path

from nofluke.config.folders import LOOKS
from nofluke.config.params import suite_and_task
from nofluke.errors import UserError
from nofluke.project.storage.datasets import StoredDataset
from nofluke.project.storage.runs import StoredRun

Stored = tuple[StoredDataset, dict[str, StoredRun]]


def looks_folder(study: str) -> Path:
    """It has a folder for each variant that grew. A suite has one such folder for each task."""
    return LOOKS / study


def later_rows_folder(study: str) -> Path:
    return looks_folder(study) / "_rows"


def later_run_folder(study: str, variant: str) -> Path:
    return looks_folder(study) / variant


def at_last_look(study: str, dataset: StoredDataset, runs: dict[str, StoredRun]) -> Stored:
    """In place of the first look's rows and runs, which the later ones have to start with."""
    if not later_rows_folder(study).is_dir():
        return dataset, runs
    rows, folders = StoredDataset(later_rows_folder(study)), {name: later_run_folder(study, name) for name in runs}
    later = {name: StoredRun(folder) for name, folder in folders.items() if folder.is_dir()}
    for name, run in later.items():
        first = runs[name].about.spec
        if run.about.spec.model_copy(update={"replicates": first.replicates}) != first:
            raise unsettled(study)
    for digests in (dataset.about.digests, *(run.about.data for run in later.values())):
        if digests != rows.about.digests[: len(digests)]:
            raise unsettled(study)
    return rows, runs | later


def unsettled(study: str) -> UserError:
    command = f"nofluke run {suite_and_task(study)[0]}"
    return UserError(f"the replicates that `max_replicates` adds are missing or out of date: `{command}` adds them")
