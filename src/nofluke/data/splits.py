"""Split one set of rows. Each function gives the test rows, the training rows, and the latter's blocks."""

import json
from pathlib import Path
from typing import NamedTuple

import numpy as np

from nofluke.data.rows import Array
from nofluke.errors import UserError


class Split(NamedTuple):
    train: Array
    test: Array
    blocks: Array  # for each training row; validation takes the highest


def shuffled(groups: Array, strata: Array, rng: np.random.Generator) -> Array:
    """A rank for each row's group, in a random order in which every stratum is spread evenly."""
    stratum = strata[np.unique(groups, return_index=True)[1]]
    place = np.empty(len(stratum))
    for each in np.unique(stratum):
        count = (stratum == each).sum()
        place[stratum == each] = (rng.permutation(count) + rng.random()) / count
    return place.argsort().argsort()[groups]


def at_random(ranks: Array, test_share: float) -> Split:
    sizes = np.bincount(ranks)
    if len(sizes) < 3:
        raise UserError(f"the rows fall into only {len(sizes)} groups, and training, validation and test need three")
    tested = np.abs(np.cumsum(sizes)[:-2] - test_share * len(ranks)).argmin()
    return around(ranks <= tested, ranks)


def around(in_test: Array, ranks: Array) -> Split:
    return Split(np.flatnonzero(~in_test), np.flatnonzero(in_test), ranks[~in_test])


def rolling(times: Array, groups: Array, replicate: int, replicates: int) -> Split:
    """The later half of the times is cut into a window for each replicate, which learns from all before it."""
    distinct, moment = np.unique(times, return_inverse=True)
    if len(distinct) < 2 * max(replicates, 2):
        raise UserError(f"{len(distinct)} different times are too few for {replicates} origins: lower `replicates`")
    window = np.array_split(np.arange(len(distinct) // 2, len(distinct)), replicates)[replicate]
    in_test = (window[0] <= moment) & (moment <= window[-1])
    train = np.flatnonzero((moment < window[0]) & ~np.isin(groups, groups[in_test]))
    if len(np.unique(moment[train])) < 2:
        raise UserError("every group goes on past an origin, so no rows are left to train on: use time or group alone")
    return Split(train[moment[train].argsort(kind="stable")], np.flatnonzero(in_test), np.sort(moment[train]))


def read_splits(path: Path, rows: int) -> list[list[int]]:
    try:
        splits = json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise UserError(f"{path} cannot be read as JSON: {error}") from None
    if not (splits and isinstance(splits, list) and all(each and isinstance(each, list) for each in splits)):
        raise UserError(f"{path} should hold a list of test rows for each replicate, such as [[0, 7], [3, 4]]")
    for place, test in enumerate(splits):
        for row in test:
            if isinstance(row, bool) or not isinstance(row, int | float) or row % 1 or not 0 <= row < rows:
                raise UserError(f"{path}, split {place}: {row!r} is not a row number from 0 to {rows - 1}")
        if len(set(test)) < len(test) or len(test) > rows - 2:
            raise UserError(f"{path}, split {place}: it repeats a row, or leaves too few to train on")
    return [[int(row) for row in test] for test in splits]
