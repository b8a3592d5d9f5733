"""Find a trained variant of the project in the working directory."""

from typing import Any

from nofluke.config.folders import DATA
from nofluke.config.params import Params, Study, Variant, read_params
from nofluke.engine.plan.code import Untracked
from nofluke.engine.plan.variants import resolve_task, resolve_variant
from nofluke.engine.restored import TrainedReplicate
from nofluke.errors import UserError, unknown
from nofluke.project.importing import discard_bytecode
from nofluke.project.scored import as_scored
from nofluke.project.staleness import why_weights_are_stale
from nofluke.project.storage.datasets import StoredDataset
from nofluke.project.storage.results import read_results
from nofluke.project.storage.runs import StoredRun, run_folder


class TrainedVariant:
    """A project's trained variant.

    It refuses weights that are older than the params or the code. A suite's variant is `<task>/<variant>`.
    """

    def __init__(self, full_name: str) -> None:
        params = read_params()
        task, _, name = full_name.rpartition("/")
        run_name = _run_name(name, params)
        if not params.variants[run_name].model:
            raise UserError(f"{name} reports its own scores, so nofluke has no model of it to load")
        study_name = params.variants[run_name].study
        variant, settings = _on_task(task, name, params.variants[run_name], params.studies[study_name])

        scored = read_results(study_name).study
        self.study = scored.tasks.get(task, scored)
        self.run = StoredRun(run_folder(variant.study, run_name))
        discard_bytecode(self.run.about.spec.code)
        self.dataset = StoredDataset(DATA / variant.study)
        self.metadata = self.dataset.metadata

        if "replicates" not in settings.model_fields_set:  # another default is no change to the params
            settings = settings.model_copy(update={"replicates": self.run.about.spec.replicates})
        self.task, data_config = resolve_task(_settled(self.dataset) | settings.data, settings)
        planned = resolve_variant(run_name, variant, settings, self.task, Untracked())
        fingerprint = self.study.variants[name].fingerprint if name in self.study.variants else None
        if changed := why_weights_are_stale(self.run, planned, data_config, self.dataset, fingerprint):
            if run_name != name and fingerprint is None:
                raise unknown("variant", name, self.study.trained)
            raise UserError(
                f"{changed} changed after {name} was trained: `nofluke run {study_name}` brings it up to date"
            )
        self.result = self.study.variants[name]
        self.dataset, runs = as_scored(self.study, self.dataset, {run_name: self.run})
        self.run = runs[run_name]

    def replicate(self, replicate: int) -> TrainedReplicate:
        return TrainedReplicate.of(self.run, self.dataset, self.result, replicate)


def _settled(dataset: StoredDataset) -> dict[str, Any]:
    """What the plan found out about the targets, from the rows or from any variant's loss."""
    config = dataset.about.data_config
    keys = ["kind"] if config.task == "table" else ["classes", "one_hot_targets"]
    return {key: config.options[key] for key in keys if key in config.options}


def _run_name(name: str, params: Params) -> str:
    """Find the run that holds a variant.

    In a study that has only sweeps, each trial is a variant, with a number after its sweep's name.
    """
    plain = [key for key, variant in params.variants.items() if not variant.sweep]
    sweep = name.rpartition("_")[0]
    if name in plain:
        return name
    if sweep in params.variants and sweep not in plain:
        return sweep
    raise unknown("variant", name, plain or [f"{key}_1" for key in params.variants])


def _on_task(task: str, name: str, variant: Variant, study: Study) -> tuple[Variant, Study]:
    if not task and not study.suite:
        return variant, study
    if task not in study.suite:
        choices = [f"{other}/{name}" for other in study.suite] or [name]
        raise unknown("task and variant", f"{task}/{name}".lstrip("/"), choices)
    return variant.on_task(task, study), study.on_task(task)
