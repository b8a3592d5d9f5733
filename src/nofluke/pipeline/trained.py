"""Restore the replicates of a trained variant."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from nofluke.config import imports
from nofluke.config.folders import DATA
from nofluke.config.params import read_params
from nofluke.data.rows import Array, Rows
from nofluke.errors import UserError, unknown
from nofluke.pipeline.staleness import why_weights_are_stale
from nofluke.pipeline.storage.datasets import Dataset, attach
from nofluke.pipeline.storage.results import read_results
from nofluke.pipeline.storage.runs import Run, run_folder
from nofluke.pipeline.workers.work_items import PreprocessedModel, WorkItem
from nofluke.plan.sources import Sources
from nofluke.plan.variants import resolve_task, resolve_variant
from nofluke.training.learner import Fitted


@dataclass(frozen=True)
class TrainedReplicate:
    model: PreprocessedModel
    fitted: Fitted

    def predict(self, inputs: Any, mask: Array | None = None) -> Array:
        job = self.model.job
        train, shape = job.train[0], job.train[0].targets.shape[1:]
        inputs = self._as_in_training(inputs)
        if not job.metadata.columns and shape[:1] == train.inputs.shape[1:2]:
            shape = (inputs.shape[1], *shape[1:])  # a target at each position, whatever the length
        rows = Rows.of(inputs, np.zeros((len(inputs), *shape), train.targets.dtype), mask)
        return self.model.predict(self.fitted, [rows])[0]

    def prepare(self, inputs: Any) -> Array:
        return self.model.preprocessing[0].inputs(self._as_in_training(inputs))

    def _as_in_training(self, inputs: Any) -> Any:
        if self.model.job.metadata.columns:
            return inputs
        inputs = np.asarray(inputs)
        return inputs[:, None] if inputs.ndim == 1 else inputs


class TrainedVariant:
    """Of the project in the working directory. It refuses weights that are older than the params or the code."""

    def __init__(self, variant: str) -> None:
        params = read_params()
        usable = [name for name, each in params.variants.items() if not each.sweep]
        if variant not in usable:
            raise unknown("variant", variant, usable)
        name = params.variants[variant].study
        self.run, self.dataset = Run(run_folder(name, variant)), Dataset(DATA / name)
        self.study, self.metadata = read_results(name).study, self.dataset.metadata
        study, scored = params.studies[name], self.study.variants.get(variant)
        if "replicates" not in study.model_fields_set:  # another default is no change to the params
            study = study.model_copy(update={"replicates": self.study.replicates})
        task, data_config = resolve_task(study.data, study)
        planned = resolve_variant(variant, params.variants[variant], study, task, Sources())
        if changed := why_weights_are_stale(
            self.run, planned, data_config, self.dataset, scored.fingerprint if scored else None
        ):
            raise UserError(f"{changed} changed after {variant} was trained: `nofluke run {name}` brings it up to date")
        self.result, self.task = self.study.variants[variant], task

    def replicate(self, replicate: int) -> TrainedReplicate:
        if not 0 <= replicate < self.study.replicates:
            raise UserError(f"there is no replicate {replicate}: they run from 0 to {self.study.replicates - 1}")
        trial = self.result.trial(replicate)
        splits = attach(self.dataset.splits(replicate), self.dataset.table)
        item = WorkItem(self.run.about.spec, trial, self.metadata, {replicate: splits})
        with imports.user_code(f"loading {item.spec.name}"):
            model = PreprocessedModel(
                item, item.trial.final_hold_out, [self.run.arrays(trial, replicate, "preparation")]
            )
            fitted = model.learner.restore(model.job, [self.run.arrays(trial, replicate, "weights")])
        return TrainedReplicate(model, fitted)
