"""The stored rows and runs that a study's results were scored from."""

from nofluke.config.folders import DATA
from nofluke.config.params import suite_and_task
from nofluke.errors import UserError
from nofluke.project.storage.datasets import StoredDataset
from nofluke.project.storage.looks import Stored, at_last_look, unsettled
from nofluke.project.storage.runs import StoredRun, run_folder
from nofluke.stats.results import StudyResult


def scored_runs(study: StudyResult) -> Stored:
    """git restores the results but not the runs, which may therefore be another revision's."""
    runs = {}
    for name, variant in study.variants.items():
        if variant.fingerprint:
            run = runs[study.run_name(name)] = StoredRun(run_folder(study.name, study.run_name(name)))
            rows = study.data_digests[: run.about.spec.replicates]
            if (run.about.fingerprint, run.about.data) != (variant.fingerprint, rows):
                command = f"nofluke run {suite_and_task(study.name)[0]}"
                raise UserError(f"the stored run of {name} is not the one that was scored: `{command}` mends that")
    return as_scored(study, StoredDataset(DATA / study.name), runs)


def as_scored(study: StudyResult, dataset: StoredDataset, runs: dict[str, StoredRun]) -> Stored:
    """The first look's rows and runs, with the replicates that `max_replicates` added to them."""
    if not study.looks:
        return dataset, runs
    dataset, runs = at_last_look(study.name, dataset, runs)
    counts = {study.run_name(name): study.replicates_of(name) for name in study.variants}
    if any(run.about.spec.replicates != counts[name] for name, run in runs.items()):
        raise unsettled(study.name)
    return dataset, runs
