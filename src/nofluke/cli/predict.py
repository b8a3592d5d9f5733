"""`nofluke predict`: from a file of rows to CSV."""

import re
import sys
from dataclasses import asdict
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from nofluke.config.imports import user_code
from nofluke.config.settings import located
from nofluke.data.arrays_task import ArraysTask
from nofluke.data.rows import Array, attach
from nofluke.data.series_task import SeriesTask
from nofluke.data.tables.columns.values import NUMBERS, Locale, typed
from nofluke.data.tables.new_rows import read_new_rows
from nofluke.data.tables.reading.cells import read_cells
from nofluke.data.tables.reading.totals import without_totals
from nofluke.errors import UserError
from nofluke.project.trained import TrainedVariant


def predict(variant: str, file: Path, replicate: int | None, locale: Locale) -> str:
    """CSV with a row for each of the file's, from one replicate or else the average of those that did not diverge."""
    trained, mask = TrainedVariant(variant), None
    if isinstance(trained.task, SeriesTask):
        return _as_csv(_forecast(variant, trained, trained.task, file, replicate, locale))
    if isinstance(trained.task, ArraysTask) and file.suffix.lower() == ".npz":
        inputs, mask = trained.task.new_rows(file)
    else:
        cells = read_cells(file)
        if blank := cells.attrs.get("blank"):
            print(f"Empty rows get no prediction, as at line {', '.join(map(str, blank))}.", file=sys.stderr)
        with located(file.name):
            inputs = _inputs(trained, cells, locale)
    return _as_csv(pd.DataFrame(_columns(trained, _average(variant, trained, replicate, inputs, mask))))


def _forecast(
    variant: str, trained: TrainedVariant, task: SeriesTask, file: Path, replicate: int | None, locale: Locale
) -> pd.DataFrame:
    """The steps after the end of each series in the file."""
    spelling = {key: value for key, value in asdict(locale).items() if value}
    timeline = task.model_copy(update={"file": str(file), **spelling}).timeline()
    for note in timeline.notes:
        print(note, file=sys.stderr)
    latest = timeline.latest(task.history).astype(trained.dataset.table.dtype)
    forecast = _average(variant, trained, replicate, latest, None)
    table = pd.DataFrame(forecast.reshape(-1, len(task.target)), columns=task.target)
    table.insert(0, "steps_ahead", np.tile(np.arange(1, task.horizon + 1), len(latest)))
    if task.group:
        table.insert(0, task.group, np.repeat(timeline.names, task.horizon))
    return table


def _average(variant: str, trained: TrainedVariant, replicate: int | None, inputs: Any, mask: Array | None) -> Array:
    chosen = [
        k for k in range(trained.result.replicates or trained.study.replicates) if k not in trained.result.diverged
    ]
    if replicate is None and not chosen:
        raise UserError(f"{variant} diverged in every replicate")
    chosen = chosen if replicate is None else [replicate]
    with user_code("predicting"):
        average = sum(trained.replicate(k).predict(inputs, mask).astype(np.float64) for k in chosen) / len(chosen)
    return np.asarray(average)


def _as_csv(table: pd.DataFrame) -> str:
    table = table.rename(columns=_as_text).apply(
        lambda column: column if column.dtype.kind in "iuf" else column.map(_as_text)
    )
    return table.to_csv(index=False, float_format="%.7g", lineterminator="\n")


def _inputs(trained: TrainedVariant, cells: pd.DataFrame, locale: Locale) -> Any:
    if trained.metadata.columns:
        dataset = trained.dataset
        cells, totals = without_totals(cells, locale, dataset.table)
        table, notes = read_new_rows(cells, dataset.table, trained.metadata.columns, dataset.about.data_config, locale)
        for note in [*totals, *notes]:
            print(note, file=sys.stderr)
        return table
    values = typed(cells, locale, dict.fromkeys(cells, NUMBERS))
    if values.isna().any(axis=None):
        raise UserError(f"line {values.isna().any(axis=1).idxmax()} has an empty cell")
    inputs, splits = (
        trained.task.read_inputs(values.to_numpy()),
        attach(trained.dataset.splits(0), trained.dataset.table),
    )
    example, vocabulary = splits["train"].inputs, trained.metadata.vocabulary
    if vocabulary and not np.isin(inputs, np.arange(vocabulary)).all():
        raise UserError(f"the tokens must be whole numbers from 0 to {vocabulary - 1}")
    lengths = {prod(rows.inputs.shape[1:]): rows.inputs.shape[1:] for rows in splits.values()}
    if inputs.shape[1] not in lengths:
        raise UserError(
            f"each row has {inputs.shape[1]} values, and this study's inputs have {prod(example.shape[1:])}"
        )
    return inputs.reshape(-1, *lengths[inputs.shape[1]]).astype(example.dtype)


def _columns(trained: TrainedVariant, predicted: Array) -> dict[str, Any]:
    if described := trained.task.describe_predictions(predicted):
        return described
    labels, extra = trained.metadata.labels, {}
    if labels:
        extra = {f"p_{label}": predicted[:, k] for k, label in enumerate(labels)} if predicted.ndim == 2 else {}
        predicted = np.array(labels)[predicted.argmax(-1)]
    values = predicted.reshape(len(predicted), prod(predicted.shape[1:])).T
    names = ["prediction"] if len(values) == 1 else [f"prediction_{n + 1}" for n in range(len(values))]
    return dict(zip(names, values, strict=True)) | extra


def _as_text(cell: Any) -> Any:
    """Escape a label that starts like a formula, which a spreadsheet would run."""
    return f"'{cell}" if isinstance(cell, str) and re.match(r"[=+\-@\t\r]", cell) else cell
