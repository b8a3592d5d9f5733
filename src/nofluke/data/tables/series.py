"""Put a table's rows in the order of time, and find its gaps and repeats."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from nofluke.config.objects import PythonObject
from nofluke.config.settings import located
from nofluke.data.rows import Array
from nofluke.data.tables.columns.dates import look_like_dates
from nofluke.data.tables.columns.values import NUMBERS, Locale, as_times, time_reading, typed
from nofluke.data.tables.reading.cells import as_cells, find_column, read_cells
from nofluke.data.tables.reading.totals import without_totals
from nofluke.errors import UserError

if TYPE_CHECKING:
    from nofluke.data.series_task import SeriesTask


@dataclass(frozen=True)
class Timeline:
    """The values at every step, with one series after another."""

    values: Array  # [steps, columns]
    times: Array
    series: Array  # its number
    stretches: Array  # a number that rises at each gap, and at each new series
    names: list[str]  # of the series
    ends_in_gap: bool  # whether the last row of a series has an empty cell
    gaps: str  # a sentence on them, if there are any
    notes: list[str]

    def latest(self, history: int) -> Array:
        """[series, history, columns]: the last steps of each series."""
        ends = np.flatnonzero(np.diff(self.series, append=-1))
        starts = ends - history + 1
        if starts[0] < 0 or self.ends_in_gap or (self.stretches[starts] != self.stretches[ends]).any():
            raise UserError(
                f"a forecast needs the last {history} steps of each series, with no gap. {self.gaps}".strip()
            )
        return self.values[starts[:, None] + np.arange(history)]


def read_timeline(task: SeriesTask) -> Timeline:
    time_name = task.time
    if isinstance(task.file, PythonObject):
        frame = pd.DataFrame(task.file.value)
        if isinstance(frame.index, pd.PeriodIndex):
            frame = frame.to_timestamp()
        if isinstance(frame.index, pd.DatetimeIndex) and time_name not in frame.columns:
            time_name = time_name or str(frame.index.name or "time")
            frame = frame.rename_axis(frame.index.name or time_name)
        cells = as_cells(frame)
    else:
        cells = read_cells(Path(task.file))
    locale = Locale(task.decimal, task.dates)
    with located(Path(str(task.file)).name):
        cells, notes = without_totals(cells, locale)
        steps = _steps(task, cells, time_name, locale)
        steps = _in_order(steps, notes)
        steps = _without_repeats(steps, task.repeats, notes)
        return _timeline(steps, task.gaps, notes)


def _steps(task: SeriesTask, cells: pd.DataFrame, time_name: str | None, locale: Locale) -> pd.DataFrame:
    """The values, indexed by their series, their time and their line."""
    names = [find_column(cells, name) for name in (*task.target, *task.inputs)]
    time, group = (name and find_column(cells, name) for name in (time_name, task.group))
    if not time and (dated := [name for name in cells if name not in names and look_like_dates(cells[name])]):
        raise UserError(f"the column {dated[0]!r} holds dates, so say `time: {dated[0]}` to put the rows in order")
    readings = dict.fromkeys(names, NUMBERS) | ({time: time_reading(cells[time])} if time else {})
    table = typed(cells[list(readings)], locale, readings)
    series = cells[group].astype("string").fillna("") if group else pd.Series("", cells.index)
    if group and series.eq("").any():
        raise UserError(f"line {series.eq('').idxmax()} has no {group!r}, so it belongs to no series")
    times = as_times(table[time]) if time else series.groupby(series).cumcount()
    return table[names].set_axis(
        pd.MultiIndex.from_arrays([series, times, cells.index], names=["series", "time", "line"])
    )


def _in_order(steps: pd.DataFrame, notes: list[str]) -> pd.DataFrame:
    keys = steps.index.to_frame(index=False)
    early = keys["time"] < keys.groupby("series")["time"].cummax()
    if early.any():
        notes.append(
            f"The rows were out of order, first at line {keys['line'][early].iloc[0]}, and are sorted by time."
        )
    return steps.iloc[keys.sort_values(["series", "time"], kind="stable").index]


def _without_repeats(steps: pd.DataFrame, repeats: str, notes: list[str]) -> pd.DataFrame:
    moments, lines = steps.index.droplevel("line"), steps.index.get_level_values("line")
    repeated = moments.duplicated()
    if not repeated.any():
        return steps
    by_moment = steps.groupby(level=["series", "time"], sort=False)
    differs = repeated & by_moment.transform("nunique").gt(1).any(axis=1).to_numpy()
    if differs.any() and repeats == "refuse":
        raise UserError(
            f"line {lines[differs][0]} repeats the time {moments[differs][0][1]} with other values. Name the column "
            "that tells several series apart as the `group`, or say `repeats: mean` to average such rows."
        )
    fate = "They are averaged." if differs.any() else "They are copies, and count once."
    notes.append(f"{_rows(repeated.sum(), 'repeat')} an earlier time, first at line {lines[repeated].min()}. {fate}")
    return by_moment.mean().set_axis(steps.index[~repeated])


def _timeline(steps: pd.DataFrame, gaps: str, notes: list[str]) -> Timeline:
    series, names = pd.factorize(steps.index.get_level_values("series"))
    times, lines = (steps.index.get_level_values(level).to_numpy() for level in ("time", "line"))
    empty, starts_series = steps.isna().any(axis=1).to_numpy(), np.diff(series, prepend=-1) != 0
    if empty.all():
        raise UserError(f"no row has all of {', '.join(steps.columns)}")
    # Months, and days on which the clocks change, differ in length by far less than half.
    intervals = np.diff(times, prepend=times[0]).astype(np.float64)
    usual = np.median(intervals[~starts_series]) if not starts_series.all() else 0.0
    off_step = ~starts_series & (np.abs(intervals - usual) >= usual / 2)

    kept = ~empty
    new_series = np.diff(series[kept], prepend=-1) != 0
    after_gap = (np.diff(np.cumsum(off_step | empty)[kept], prepend=0) > 0) & ~new_series
    sentence = ""
    if count := after_gap.sum():
        sentence = (
            f"There {'is 1 gap' if count == 1 else f'are {count:,} gaps'}, where a value is missing or the time does "
            f"not move on by its usual step, first before line {lines[kept][after_gap][0]}."
        )
    if sentence and gaps == "join":
        notes.append(f"{sentence} The rows on both sides are taken as neighbours.")
    stretches = np.cumsum(new_series | (after_gap & (gaps == "skip")))
    ends_in_gap = bool(empty[np.roll(starts_series, -1)].any())
    values = steps.to_numpy(dtype=np.float64)[kept]
    return Timeline(values, times[kept], series[kept], stretches, names.tolist(), ends_in_gap, sentence, notes)


def _rows(count: int, verb: str) -> str:
    return f"1 row {verb}s" if count == 1 else f"{count:,} rows {verb}"
