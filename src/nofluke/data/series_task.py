"""Forecast a user's own series, from rolling origins."""

from functools import cached_property
from typing import TYPE_CHECKING, Annotated, Literal, Self

import numpy as np
from pydantic import BeforeValidator, Field, model_validator

from nofluke.config.objects import Source
from nofluke.config.settings import Count
from nofluke.data import splits
from nofluke.data.given_rows import as_reals
from nofluke.data.rows import Array, DateOrder, Rows, Splits, TaskMetadata, check_size
from nofluke.data.tables.settings import ColumnName
from nofluke.data.task import Baseline, Task
from nofluke.errors import UserError

if TYPE_CHECKING:
    from nofluke.data.tables.series import Timeline

ColumnNames = Annotated[list[ColumnName], BeforeValidator(lambda given: given if isinstance(given, list) else [given])]


class SeriesTask(Task):
    """Forecasting from windows of a table's columns.

    A row's inputs are [history, targets and then inputs], and its targets [horizon] or [horizon, targets].
    """

    file: Source  # or a DataFrame
    target: Annotated[ColumnNames, Field(min_length=1)]
    inputs: ColumnNames = []  # further columns, whose past is known
    time: ColumnName | None = None  # without it, the rows are in order
    group: ColumnName | None = None  # names each row's series, where there are several
    history: Count
    horizon: Count = 1
    season: Count | None = None
    gaps: Literal["skip", "join"] = "skip"
    repeats: Literal["refuse", "mean"] = "refuse"
    decimal: Literal[".", ","] | None = None
    dates: DateOrder | None = None

    @model_validator(mode="after")
    def _columns_differ(self) -> Self:
        names = [*self.target, *self.inputs, *filter(None, [self.time, self.group])]
        if twice := [name for name in names if names.count(name) > 1]:
            raise UserError(f"{twice[0]!r} is named twice. A target's own past is an input already")
        return self

    def files(self) -> list[str]:
        return [self.file] if isinstance(self.file, str) else []

    def is_classification(self) -> bool:
        return False

    def standard_metrics(self) -> list[str]:
        return ["rmse", "mae"]

    def metadata(self) -> TaskMetadata:
        return TaskMetadata(design="rolling", target=", ".join(self.target), standardised=True)

    def baselines(self) -> dict[str, Baseline]:
        return {"last_value": self._last_value} | ({"seasonal": self._seasonal} if self.season else {})

    def required_baselines(self) -> list[str]:
        return list(self.baselines())

    def notes(self) -> list[str]:
        skipped = self._possible_windows - len(self._origins)
        gaps = f"{self._timeline.gaps} No window spans one, which leaves out {skipped:,} of {self._possible_windows:,}."
        return [*self._timeline.notes, *([gaps] if skipped else [])]

    def table(self) -> Array:
        return self._values[self._origins[:, None] + np.arange(-self.history, 0)]

    def sample(self, rng: np.random.Generator, replicate: int, replicates: int) -> Splits:
        # A gap of one step less than the horizon ends the last training target just before the first test target.
        times, windows = self._timeline.times[self._origins], np.arange(len(self._origins))
        return splits.rolling(times, windows, replicate, replicates, self.horizon - 1).of(self._rows)

    def timeline(self) -> Timeline:
        from nofluke.data.tables.series import read_timeline

        return read_timeline(self)

    def _last_value(self, train: Rows, rows: Rows, rng: np.random.Generator) -> Array:
        return self._targets_at(self._origins[rows.inputs], np.full(self.horizon, -1))

    def _seasonal(self, train: Rows, rows: Rows, rng: np.random.Generator) -> Array:
        """The last whole season, repeated."""
        assert self.season
        return self._targets_at(self._origins[rows.inputs], np.arange(self.horizon) % self.season - self.season)

    def _targets_at(self, origins: Array, offsets: Array) -> Array:
        columns = self._values[:, : len(self.target)] if len(self.target) > 1 else self._values[:, 0]
        return columns[origins[:, None] + offsets]

    @cached_property
    def _timeline(self) -> Timeline:
        return self.timeline()

    @cached_property
    def _values(self) -> Array:
        return as_reals(self._timeline.values)

    @cached_property
    def _rows(self) -> Rows:
        return Rows(np.arange(len(self._origins)), self._targets_at(self._origins, np.arange(self.horizon)))

    @cached_property
    def _origins(self) -> Array:
        """For each window, the step of its first target."""
        origins = self._within(self._timeline.stretches)
        if not self._possible_windows:
            raise UserError(f"no series is long enough for {self._lookback} steps and a horizon of {self.horizon}")
        if len(origins) < self._possible_windows / 2:
            raise UserError(
                f"{self._timeline.gaps} Most windows would span one. Fill them in, or say `gaps: join` to take each "
                "row as the next step, as with trading days."
            )
        check_size(len(origins) * (self.history * self._values.shape[1] + self.horizon * len(self.target)))
        return origins

    @cached_property
    def _possible_windows(self) -> int:
        return len(self._within(self._timeline.series))

    @property
    def _lookback(self) -> int:
        return max(self.history, self.season or 0)

    def _within(self, numbers: Array) -> Array:
        """The origins whose whole window has one of these rising numbers."""
        origins = np.arange(self._lookback, len(numbers) - self.horizon + 1)
        return origins[numbers[origins - self._lookback] == numbers[origins + self.horizon - 1]]
