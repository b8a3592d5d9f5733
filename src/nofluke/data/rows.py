"""What tasks hand to models."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from numpy.typing import NDArray

from nofluke.config.settings import Settings
from nofluke.data.seeds import Seeds
from nofluke.data.shared_arrays import Selection, select
from nofluke.errors import UserError

if TYPE_CHECKING:
    from pandas import DataFrame

Array = NDArray[Any]
# How replicates differ: new rows, training alone, another split of a task's whole set or of one sample,
# a later origin in time, or the whole task.
Design = Literal["fresh", "fixed", "finite", "resplit", "rolling", "tasks"]
DateOrder = Literal["day_first", "month_first", "year_first"]


@dataclass(frozen=True)
class Rows:
    # [rows, ...], or the rows' numbers in a table or array that the replicates share.
    # Once they are attached to a large array, a `Selection` of it, whose values `raw_inputs` gives.
    inputs: Array
    targets: Array  # [rows, ...]: numbers, or class indices with negatives where there is nothing to predict
    mask: Array | None = None  # [rows, positions], false on padding
    # [rows]: those with one number belong together, by group or in time. Validation takes whole blocks of the
    # training rows, the highest first. Fixed test rows have blocks only where they are not independent.
    blocks: Array | None = None
    table: DataFrame | None = None
    reach: Array | None = None  # [rows]: in time, the last block that a training row overlaps

    @classmethod
    def of(cls, inputs: Array | DataFrame, targets: Array, mask: Array | None = None) -> Rows:
        if isinstance(inputs, np.ndarray):
            return cls(inputs, targets, mask)
        return cls(np.arange(len(inputs)), targets, mask, table=inputs)

    @classmethod
    def joined(cls, sets: Sequence[Rows]) -> Rows:
        """Concatenate sets of rows that have the same form."""
        targets = np.concatenate([rows.targets for rows in sets])
        if sets[0].table is not None:
            return cls.of(sys.modules["pandas"].concat([rows.raw_inputs for rows in sets]), targets)  # it is loaded
        masks = [rows.mask for rows in sets if rows.mask is not None]
        return cls(np.concatenate([rows.inputs for rows in sets]), targets, np.concatenate(masks) if masks else None)

    def form(self) -> tuple[object, ...]:
        return self.inputs.shape[1:], self.targets.shape[1:], self.mask is None

    @property
    def raw_inputs(self) -> Array | DataFrame:
        """The inputs as users' own code takes them."""
        return np.asarray(self.inputs) if self.table is None else self.table.take(self.inputs)

    def arrays(self) -> dict[str, Any]:
        return {name: part for name, part in vars(self).items() if isinstance(part, np.ndarray | Selection)}

    def __len__(self) -> int:
        return len(self.targets)

    def take(self, chosen: Array | slice, blocks: Array | None = None) -> Rows:
        parts: dict[str, Any] = {name: part[chosen] for name, part in self.arrays().items()}
        return replace(self, **parts if blocks is None else parts | {"blocks": blocks})

    def scored(self, classes: bool) -> Array:
        """True at each target that losses and metrics count."""
        scored = self.targets >= 0 if classes else np.ones(self.targets.shape, dtype=bool)
        if self.mask is not None and self.targets.shape[:2] == self.mask.shape:
            scored &= np.expand_dims(self.mask, tuple(range(2, self.targets.ndim)))
        return scored


# "train", "test" and any further named test sets.
Splits = dict[str, Rows]
VALIDATION = "validation"  # the name of the training rows that a variant sets aside
UNSEEN = "unseen"  # and of the test rows whose inputs are not among the training rows


class Column(Settings):
    role: Literal["number", "category", "date", "text", "identifier", "constant", "group"]
    slots: int = 0  # categories or words that get an input of their own
    gaps: bool = False
    # How its cells were spelt, which settles what a file of new rows leaves open.
    decimal: Literal[".", ","] | None = None
    dates: DateOrder | None = None
    unit: str = ""
    sign: str | None = None  # % or a currency's, or empty for plain numbers


class TaskMetadata(Settings):
    """What a model or a metric may know about the data, besides the rows."""

    design: Design = "fresh"
    labels: list[Any] = []  # the classes; none for regression
    vocabulary: int | None = None  # set when the inputs are integer tokens
    rollouts: list[str] = []  # test sets on which predictions are fed back as inputs
    target: str = "target"
    columns: dict[str, Column] = {}  # a table's inputs
    positive: int | None = None  # the index of the class that ranking metrics are about
    one_hot_targets: bool = False  # whether the user gave the classes so, and a loss of theirs expects them so
    standardised: bool = False  # whether inputs and targets are scaled by default, as a table's always are

    @property
    def classes(self) -> int:
        return len(self.labels)

    @property
    def overlapping(self) -> bool:
        """Whether one replicate's training rows are another's test rows."""
        return self.design in ("finite", "resplit", "rolling")


def attach(splits: Splits, table: Any) -> Splits:
    """Give each set its own rows of a shared table or array."""
    if table is None:
        return splits
    if isinstance(table, np.ndarray):
        return {name: replace(rows, inputs=select(table, rows.inputs)) for name, rows in splits.items()}
    return {
        name: replace(rows, inputs=np.arange(len(rows)), table=table.take(rows.inputs)) for name, rows in splits.items()
    }


def counts_like_classes(distinct: Array) -> bool:
    """Whether these are any two values, or whole numbers that count up from 0 or 1 to at most 20."""
    counts_up = 0 < len(distinct) <= 20 and distinct[0] in (0, 1) and all(np.diff(distinct) == 1)
    return len(distinct) == 2 or counts_up


def hold_out(rows: Rows, share: float, seeds: Seeds) -> tuple[Rows, Rows]:
    """Split training rows into those to learn from and about `share` to validate on."""
    blocks = seeds.rng("validation").permutation(len(rows)) if rows.blocks is None else rows.blocks
    ordered = np.sort(blocks)
    first_held = ordered[-max(1, round(share * len(rows)))]
    held = blocks >= first_held if first_held > ordered[0] else blocks > first_held
    learnt = ~held if rows.reach is None else rows.reach < blocks[held].min()
    if rows.reach is not None and not learnt.any():
        raise UserError("every training row overlaps the validation rows in time, so the series is too short")
    return rows.take(np.flatnonzero(learnt)), rows.take(np.flatnonzero(held))


def check_size(values: int, replicates: int = 1) -> None:
    for count, most, scope in ((values, 250_000_000, "replicate"), (values * replicates, 5_000_000_000, "study")):
        if count > most:
            raise UserError(f"the rows would hold {count:,} values, which is over the limit of {most:,} for a {scope}")
