"""`evaluate@<study>`: score the stored runs and the baselines, and write the results."""

from pathlib import Path

from nofluke.config.folders import DATA, RUNS
from nofluke.config.params import study_key
from nofluke.engine.evaluation.evaluation import evaluate_task, joined
from nofluke.engine.plan.code import Code
from nofluke.engine.plan.specs import EvaluateSpec
from nofluke.errors import UserError
from nofluke.project.fingerprints.loaded import record_loaded
from nofluke.project.isolation import apart
from nofluke.project.observation import observed
from nofluke.project.plan import EvaluateStage
from nofluke.project.staleness import require_unchanged, why_run_is_stale
from nofluke.project.storage.datasets import StoredDataset
from nofluke.project.storage.looks import at_last_look, unsettled
from nofluke.project.storage.results import write_results
from nofluke.project.storage.runs import StoredRun, run_folder
from nofluke.stats.results import Results


def run(spec: EvaluateStage) -> None:
    require_unchanged(spec.code)
    tasks = [evaluate_apart(part) for part in spec.parts]
    if any(task.study.next_look for task in tasks):
        raise unsettled(spec.name)
    results = joined(spec.name, tasks, spec.suite)
    require_unchanged(spec.code)
    write_results(results)


def evaluate_apart(spec: EvaluateSpec) -> Results:
    """Evaluate one task away from this process, since a metric may ask for a model and so for any variant's code."""
    code = Code.of_all([spec.code, *(run.about.spec.code for run in _runs(spec).values())])
    results, libraries = apart(code.model_copy(update={"versions": spec.code.versions}), _evaluate_task, spec)
    record_loaded(spec.fingerprint, libraries)
    return results


def _runs(spec: EvaluateSpec) -> dict[str, StoredRun]:
    return {name: StoredRun(run_folder(spec.name, name)) for name, entry in spec.variants.items() if not entry.sweep}


def _evaluate_task(spec: EvaluateSpec) -> Results:
    dataset, runs = StoredDataset(DATA / spec.name), _runs(spec)
    for name, run in runs.items():
        if why_run_is_stale(run, spec.variants[name].fingerprint, dataset):
            raise UserError(f"{name} was trained with other settings or data: `nofluke run` trains it again")
    if spec.max_replicates:
        dataset, runs = at_last_look(spec.name, dataset, runs)
    # A model may be restored from its weights, and its fingerprint, which is in this stage's spec, covers its files.
    models = {Path(file) for run in runs.values() for file in run.about.spec.code.project}
    with observed(spec.code, f"the scoring of {spec.name}", study_key(spec.name), [DATA, RUNS, *models]):
        return evaluate_task(spec, dataset, runs)
