"""Use a trained variant: `nofluke predict` and `nofluke.load`."""

import re
import sys
from contextlib import chdir
from dataclasses import dataclass
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from nofluke.config import imports
from nofluke.config.params import read_params
from nofluke.config.settings import located
from nofluke.errors import UserError, unknown
from nofluke.planning.sources import Sources
from nofluke.planning.variants import resolve_task, resolve_variant
from nofluke.project.location import find_project
from nofluke.rows import Array, Rows
from nofluke.scoring.result_files import read_results
from nofluke.storage.datasets import Dataset, attach
from nofluke.storage.files import DATA
from nofluke.storage.runs import Run, run_folder
from nofluke.tables.cells import find_column, read_cells
from nofluke.tables.columns import USED
from nofluke.tables.encoding import caseless
from nofluke.tables.values import Spelling, typed
from nofluke.tasks.task import build_task
from nofluke.training.learner import Fitted
from nofluke.training.packets import Packet, Trainee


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
        if (
            shape[:1] == train.inputs.shape[1:2]
            and inputs.shape[1] != shape[0]
            and not self._trainee.job.problem.columns
        ):
            shape = (inputs.shape[1], *shape[1:])  # a target at each position, at another length
        rows = Rows(inputs, np.zeros((len(inputs), *shape), train.targets.dtype), mask)
        with chdir(self._project), imports.own_code("predicting"):
            return self._trainee.predict(self._fitted, [rows])[0]


def load(variant: str, replicate: int = 0, project: str | Path = ".") -> Replicate:
    """A replicate of a variant that has been trained in a project. A tuned variant gives its chosen trial."""
    with chdir(find_project(Path(project))):
        return _Trained(variant).replicate(replicate)


def predict(variant: str, file: Path, replicate: int | None, spelling: Spelling) -> str:
    """CSV with a row for each of the file's, from one replicate or else the average of those that did not diverge."""
    trained, cells = _Trained(variant), read_cells(file)
    if blank := cells.attrs.get("blank"):
        print(f"Empty rows get no prediction, as at line {', '.join(map(str, blank))}.", file=sys.stderr)
    with located(file.name):
        inputs = trained.inputs(cells, spelling)
    chosen = [k for k in range(trained.study.replicates) if k not in trained.result.diverged]
    if replicate is None and not chosen:
        raise UserError(f"{variant} diverged in every replicate")
    chosen = chosen if replicate is None else [replicate]
    average = sum(trained.replicate(k).predict(inputs).astype(np.float64) for k in chosen) / len(chosen)
    table = pd.DataFrame(trained.columns(np.asarray(average)))
    return table.rename(columns=_as_text).map(_as_text).to_csv(index=False, float_format="%.7g", lineterminator="\n")


class _Trained:
    def __init__(self, variant: str) -> None:
        params = read_params()
        variants = params.variants
        usable = [name for name, each in variants.items() if not each.sweep]
        if variant not in usable:
            raise unknown("variant", variant, usable)
        name = variants[variant].study
        self.run, self.dataset = Run(run_folder(name, variant)), Dataset(DATA / name)
        self.study, about = read_results(name).study, self.run.about
        stored = self.study.variants.get(variant)
        if not stored or (stored.fingerprint, self.dataset.about.digests) != (
            about.unit.fingerprint,
            about.data,
        ):
            raise UserError(
                f"the weights, data and results of {variant} are out of step: `nofluke run {name}` mends that"
            )
        if edited := about.unit.code.model_copy(update={"package": {}, "versions": {}}).changes():
            raise UserError(
                f"{', '.join(edited)} changed after {variant} was trained: `nofluke run {name}` trains it again"
            )
        planned = resolve_variant(variant, variants[variant], params.studies[name], Sources())
        sampling = resolve_task(params.studies[name].data, params.studies[name])[1]
        recipes = [each.model_dump(exclude={"code"}) for each in (planned, about.unit)]
        if recipes[0] != recipes[1] or sampling != self.dataset.about.sampling:
            raise UserError(f"the params of {variant} changed after it was trained: `nofluke run {name}` trains it")
        self.result, self.problem = stored, self.dataset.problem
        self.task = build_task(self.dataset.about.sampling)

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

    def inputs(self, cells: pd.DataFrame, spelling: Spelling) -> Any:
        if self.problem.columns:
            return self._table(cells, spelling)
        values = typed(cells, spelling, dict.fromkeys(cells, "f"))
        if values.isna().any(axis=None):
            raise UserError(f"line {values.isna().any(axis=1).idxmax()} has an empty cell")
        inputs, example = self.task.read_inputs(values.to_numpy()), self.dataset.splits(0)["train"].inputs
        vocabulary = self.problem.vocabulary
        if vocabulary and not np.isin(inputs, np.arange(vocabulary)).all():
            raise UserError(f"the tokens must be whole numbers from 0 to {vocabulary - 1}")
        lengths = {rows.inputs[0].size: rows.inputs.shape[1:] for rows in self.dataset.splits(0).values()}
        if inputs.shape[1] not in lengths:
            raise UserError(f"each row has {inputs.shape[1]} values, and this study's inputs have {example[0].size}")
        return inputs.reshape(-1, *lengths[inputs.shape[1]]).astype(example.dtype)

    def _table(self, cells: pd.DataFrame, spelling: Spelling) -> pd.DataFrame:
        """The training columns, by name and in their order. One that no model reads may be left out."""
        known, found = self.dataset.table, {}
        for name, column in self.problem.columns.items():
            if column.role in USED or name in cells:
                if name.casefold() not in cells.columns.str.casefold():
                    raise UserError(f"it lacks the column {name!r}. It has: {', '.join(cells.columns)}")
                found[name] = find_column(cells, name)
        cells = cells[list(found.values())].set_axis(list(found), axis=1)
        kinds = {
            name: known[name].dtype.kind.replace("i", "f") for name in found if self.problem.columns[name].role in USED
        }
        given = Spelling(spelling.decimal or self.study.data["decimal"], spelling.dates or self.study.data["dates"])
        table = typed(cells, given, kinds).reindex(columns=known.columns)
        for name in (name for name, column in self.problem.columns.items() if column.role == "category"):
            values = table[name].dropna()
            if new := list(values[~caseless(values).isin(caseless(known[name].dropna()))].unique()[:5]):
                print(f"Training never saw {', '.join(map(repr, new))} as {name}.", file=sys.stderr)
        return table

    def columns(self, predicted: Array) -> dict[str, Any]:
        if described := self.task.describe_predictions(predicted):
            return described
        labels, extra = self.problem.labels, {}
        if labels:
            extra = {f"p_{label}": predicted[:, k] for k, label in enumerate(labels)} if predicted.ndim == 2 else {}
            predicted = np.array(labels)[predicted.argmax(-1)]
        values = predicted.reshape(len(predicted), prod(predicted.shape[1:])).T
        names = ["prediction"] if len(values) == 1 else [f"prediction_{n + 1}" for n in range(len(values))]
        return dict(zip(names, values, strict=True)) | extra


def _as_text(cell: Any) -> Any:
    """A spreadsheet would run a label that starts like a formula."""
    return f"'{cell}" if isinstance(cell, str) and re.match(r"[=+\-@\t\r]", cell) else cell
