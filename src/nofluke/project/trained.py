"""Load a trained variant: `nofluke.load`."""

from contextlib import chdir
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from nofluke.config import imports
from nofluke.config.params import Params, read_params
from nofluke.errors import UserError, unknown
from nofluke.planning.sources import Sources
from nofluke.planning.variants import resolve_task, resolve_variant
from nofluke.project.location import find_project
from nofluke.rows import Array, Rows
from nofluke.scoring.result_files import read_results
from nofluke.storage.datasets import Dataset, attach
from nofluke.storage.files import DATA
from nofluke.storage.runs import Run, run_folder
from nofluke.tasks.task import build_task
from nofluke.training.learner import Fitted
from nofluke.training.packets import Packet, Trainee

_HOW_IT_RAN: Any = {"code": True, "points": {"__all__": {"group": True, "training": {"compile"}}}}


@dataclass(frozen=True)
class Replicate:
    """One trained replicate, with its preprocessing."""

    _trainee: Trainee
    _fitted: Fitted
    _project: Path  # where the user's own code is found

    @property
    def model(self) -> Any:
        """A `torch.nn.Module`, Keras model or scikit-learn estimator, which takes what `prepare` gives."""
        return self._fitted.model()

    def prepare(self, inputs: Any) -> Array:
        with chdir(self._project):
            return self._trainee.preparations[0].inputs(inputs)

    def predict(self, inputs: Any, mask: Array | None = None) -> Array:
        """From a DataFrame or an array like the task's: numbers in the target's units, or class probabilities."""
        train = self._trainee.job.train[0]
        inputs = inputs if isinstance(inputs, pd.DataFrame) else np.asarray(inputs)
        shape = train.targets.shape[1:]
        if shape[:1] == train.inputs.shape[1:2] and not isinstance(inputs, pd.DataFrame):
            shape = (inputs.shape[1], *shape[1:])  # a target at each position, whatever the length
        rows = Rows(inputs, np.zeros((len(inputs), *shape), train.targets.dtype), mask)
        with chdir(self._project), imports.own_code("predicting"):
            return self._trainee.predict(self._fitted, [rows])[0]


def load(variant: str, replicate: int = 0, project: str | Path = ".") -> Replicate:
    """A replicate of a variant that has been trained in a project. A tuned variant gives its chosen trial."""
    with chdir(find_project(Path(project))):
        return TrainedVariant(variant).replicate(replicate)


class TrainedVariant:
    """Of the project in the working directory. It refuses weights that are older than the params or the code."""

    def __init__(self, variant: str) -> None:
        params = read_params()
        usable = [name for name, each in params.variants.items() if not each.sweep]
        if variant not in usable:
            raise unknown("variant", variant, usable)
        name = params.variants[variant].study
        self.run, self.dataset = Run(run_folder(name, variant)), Dataset(DATA / name)
        self.study, self.problem = read_results(name).study, self.dataset.problem
        if changed := self._changed(params):
            raise UserError(f"{changed} changed after {variant} was trained: `nofluke run {name}` brings it up to date")
        self.result, self.task = self.study.variants[variant], build_task(self.dataset.about.sampling)

    def replicate(self, replicate: int) -> Replicate:
        if not 0 <= replicate < self.study.replicates:
            raise UserError(f"there is no replicate {replicate}: they run from 0 to {self.study.replicates - 1}")
        point = self.result.point(replicate)
        splits = attach(self.dataset.splits(replicate), self.dataset.table)
        packet = Packet(self.run.about.unit, point, self.problem, {replicate: splits})
        with imports.own_code(f"loading {packet.unit.name}"):
            trainee = Trainee(packet, packet.point.final_hold_out, [self.run.arrays(point, replicate, "preparation")])
            fitted = trainee.learner.restore(trainee.job, [self.run.arrays(point, replicate, "weights")])
        return Replicate(trainee, fitted, Path.cwd())

    def _changed(self, params: Params) -> str | None:
        """A newer nofluke or library is no reason: stored weights open in every later release."""
        unit = self.run.about.unit
        study, scored = params.studies[unit.study], self.study.variants.get(unit.name)
        if edited := unit.code.model_copy(update={"package": {}, "versions": {}}).changes():
            return ", ".join(edited)
        planned = resolve_variant(unit.name, params.variants[unit.name], study, Sources())
        if planned.model_dump(exclude=_HOW_IT_RAN) != unit.model_dump(exclude=_HOW_IT_RAN):
            return "its params"
        if (
            resolve_task(study.data, study)[1] != self.dataset.about.sampling
            or self.dataset.about.digests != self.run.about.data
        ):
            return "its data"
        return None if scored and scored.fingerprint == self.run.about.fingerprint else "its results"
