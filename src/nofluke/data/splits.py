"""Split one set of rows. Each function gives the test rows, the training rows, and the latter's blocks."""

import json
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from nofluke.data.rows import Array, Rows, Splits
from nofluke.errors import UserError

_STRETCHES = 10  # of a fixed test set in time: long enough to be nearly independent, and enough to show a spread


class Split(NamedTuple):
    train: Array
    test: Array
    blocks: Array  # for each training row; validation takes the highest
    gap: int = 0  # how many of the following blocks a training row overlaps

    def of(self, rows: Rows, test_blocks: Array | None = None) -> Splits:
        train = replace(rows.take(self.train, self.blocks), reach=self.blocks + self.gap if self.gap else None)
        return {"train": train, "test": rows.take(self.test, test_blocks)}


def join_groups(*keys: Array) -> Array:
    """Number the sets of rows that are linked by sharing a value of any key, in order of first appearance."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    rows = len(keys[0])
    firsts = [
        first[inverse] for _, first, inverse in (np.unique(key, return_index=True, return_inverse=True) for key in keys)
    ]
    links = coo_array(
        (np.ones(rows * len(keys)), (np.tile(np.arange(rows), len(keys)), np.concatenate(firsts))),
        (rows, rows),
    )
    return connected_components(links, directed=False)[1]


def shuffled(groups: Array, strata: Array, rng: np.random.Generator) -> Array:
    """A rank for each row's group, in a random order in which every stratum is spread evenly."""
    stratum = strata[np.unique(groups, return_index=True)[1]]
    positions = np.empty(len(stratum))
    for value in np.unique(stratum):
        members = np.flatnonzero(stratum == value)
        positions[members] = (rng.permutation(len(members)) + rng.random()) / len(members)
    ranks = np.empty(len(positions), dtype=np.intp)
    ranks[positions.argsort()] = np.arange(len(positions))
    return ranks[groups]


def at_random(ranks: Array, test_share: float) -> Split:
    sizes = np.bincount(ranks)
    if len(sizes) < 3:
        raise UserError(f"the rows fall into only {len(sizes)} groups, and training, validation and test need three")
    tested = np.abs(np.cumsum(sizes)[:-2] - test_share * len(ranks)).argmin()
    return around(ranks <= tested, ranks)


def around(in_test: Array, ranks: Array) -> Split:
    return Split(np.flatnonzero(~in_test), np.flatnonzero(in_test), ranks[~in_test])


def rolling(times: Array, groups: Array, replicate: int, replicates: int, gap: int = 0) -> Split:
    """Split for one rolling origin.

    The later half of the times is cut into a window for each replicate, which learns from all before it.

    The last `gap` times before the window are on neither side.
    """
    distinct, moment = np.unique(times, return_inverse=True)
    if len(distinct) < 2 * max(replicates, 2):
        raise UserError(f"{len(distinct)} different times are too few for {replicates} origins: lower `replicates`")
    window = np.array_split(np.arange(len(distinct) // 2, len(distinct)), replicates)[replicate]
    in_test = (window[0] <= moment) & (moment <= window[-1])
    if window[0] - gap < 2:
        raise UserError(f"{len(distinct)} different times leave none to train on, before a gap of {gap}")
    train = np.flatnonzero((moment < window[0] - gap) & ~np.isin(groups, groups[in_test]))
    if len(np.unique(moment[train])) < 2:
        raise UserError("every group goes on past an origin, so no rows are left to train on: use time or group alone")
    return Split(train[moment[train].argsort(kind="stable")], np.flatnonzero(in_test), np.sort(moment[train]), gap)


def stretches(times: Array) -> Array:
    """For each row, the number of the stretch of time that it lies in."""
    distinct, moment = np.unique(times, return_inverse=True)
    return moment * min(_STRETCHES, len(distinct)) // len(distinct)


def read_splits(path: Path, rows: int) -> list[list[int]]:
    try:
        splits = json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise UserError(f"{path} cannot be read as JSON: {error}") from None
    if not (splits and isinstance(splits, list) and all(test and isinstance(test, list) for test in splits)):
        raise UserError(f"{path} should hold a list of test rows for each replicate, such as [[0, 7], [3, 4]]")
    for index, test in enumerate(splits):
        for row in test:
            if isinstance(row, bool) or not isinstance(row, int | float) or row % 1 or not 0 <= row < rows:
                raise UserError(f"{path}, split {index}: {row!r} is not a row number from 0 to {rows - 1}")
        if len(set(test)) < len(test) or len(test) > rows - 2:
            raise UserError(f"{path}, split {index}: it repeats a row, or leaves too few to train on")
    return [[int(row) for row in test] for test in splits]
