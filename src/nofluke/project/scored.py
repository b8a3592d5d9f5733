"""The stored rows and runs that a study's results were scored from."""

from nofluke.config.folders import DATA
from nofluke.config.params import suite_and_task
from nofluke.errors import UserError
from nofluke.project.storage.datasets import StoredDataset
from nofluke.project.storage.runs import StoredRun, run_folder
from nofluke.stats.results import StudyResult


def scored_runs(study: StudyResult) -> tuple[StoredDataset, dict[str, StoredRun]]:
    """git restores the results but not the runs, which may therefore be another revision's."""
    runs = {}
    for name, variant in study.variants.items():
        if variant.fingerprint:
            run = runs[study.run_name(name)] = StoredRun(run_folder(study.name, study.run_name(name)))
            if (run.about.fingerprint, run.about.data) != (variant.fingerprint, study.data_digests):
                command = f"nofluke run {suite_and_task(study.name)[0]}"
                raise UserError(f"the stored run of {name} is not the one that was scored: `{command}` mends that")
    return StoredDataset(DATA / study.name), runs
