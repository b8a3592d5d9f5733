"""Find a trained variant of the project in the working directory."""

from nofluke.config.folders import DATA
from nofluke.config.params import read_params
from nofluke.errors import UserError, unknown
from nofluke.pipeline.restored import TrainedReplicate
from nofluke.pipeline.staleness import why_weights_are_stale
from nofluke.pipeline.storage.datasets import Dataset
from nofluke.pipeline.storage.results import read_results
from nofluke.pipeline.storage.runs import Run, run_folder
from nofluke.plan.sources import Untracked
from nofluke.plan.variants import resolve_task, resolve_variant


class TrainedVariant:
    """It refuses weights that are older than the params or the code. A suite's variant is `<task>/<variant>`."""

    def __init__(self, name: str) -> None:
        params, (task, _, name) = read_params(), name.rpartition("/")
        # In a study that has only sweeps, each trial is a variant, with a number after the sweep's name.
        trained = name if name in params.variants else name.rpartition("_")[0]
        usable = [key for key, each in params.variants.items() if not each.sweep]
        if trained not in params.variants or bool(params.variants[trained].sweep) == (trained == name):
            raise unknown("variant", name, usable)
        variant = params.variants[trained]
        top, study, self.study = variant.study, params.studies[variant.study], read_results(variant.study).study
        if task or study.suite:
            if task not in study.suite:
                raise unknown(
                    "task and variant", f"{task}/{name}".lstrip("/"), [f"{each}/{name}" for each in study.suite]
                )
            variant, study = variant.model_copy(update={"study": f"{top}/{task}"}), study.on_task(task)
            self.study = self.study.tasks.get(task, self.study)
        self.run, self.dataset = Run(run_folder(variant.study, trained)), Dataset(DATA / variant.study)
        self.metadata, scored = self.dataset.metadata, self.study.variants.get(name)
        if "replicates" not in study.model_fields_set:  # another default is no change to the params
            study = study.model_copy(update={"replicates": self.study.replicates})
        self.task, data_config = resolve_task(study.data, study)
        planned = resolve_variant(trained, variant, study, self.task, Untracked())
        if changed := why_weights_are_stale(
            self.run, planned, data_config, self.dataset, scored.fingerprint if scored else None
        ):
            raise UserError(f"{changed} changed after {name} was trained: `nofluke run {top}` brings it up to date")
        self.result = self.study.variants[name]

    def replicate(self, replicate: int) -> TrainedReplicate:
        return TrainedReplicate.of(self.run, self.dataset, self.result, replicate)
