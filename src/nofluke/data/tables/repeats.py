"""Find the rows of a table that have to stay on one side of a split."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from nofluke.data.rows import Array

_FEWEST_RECORDS = 30  # below which rows are the cells of a small design, and no copies


class Copies(NamedTuple):
    repeated: int  # the rows whose inputs an earlier row has too
    keys: Array | None  # that copies share, unless chance explains them


def copies(inputs: pd.DataFrame, targets: Array) -> Copies:
    """Rows of a few small categories repeat in new data too, so keeping those together would test the wrong thing.

    Chance is measured by shuffling each column by itself.
    """
    rows, rng = len(inputs), np.random.default_rng(0)
    keys = _keys(inputs)
    distinct = len(np.unique(keys))
    if distinct == rows:
        return Copies(0, keys)
    unrelated = inputs.apply(lambda column: rng.permutation(pd.factorize(column)[0]))
    by_chance = len(np.unique(_keys(unrelated)))
    if rows - by_chance <= max(rows / 4, (rows - distinct) / 2):
        return Copies(rows - distinct, keys)
    # The inputs may well repeat by chance, so the targets have to show that whole records were copied.
    records = _keys(pd.DataFrame({"inputs": keys, "target": targets}))
    count = len(np.unique(records))
    fewer_than_by_chance, targets_agree = count < 0.85 * by_chance, distinct >= 0.75 * count
    if count >= _FEWEST_RECORDS and fewer_than_by_chance and targets_agree:
        return Copies(rows - distinct, keys)
    unrelated_records = len(np.unique(_keys(pd.DataFrame({"inputs": keys, "target": rng.permutation(targets)}))))
    targets_vary = count > 2 * distinct  # as measurements do, which then repeat only in a copy
    copied = targets_vary and count < rows and rows - unrelated_records <= (rows - count) / 4
    return Copies(rows - distinct, records if copied else None)


def join_groups(*keys: Array) -> Array:
    """Number the sets of rows that are linked by sharing a value of any key, in order of first appearance."""
    rows = len(keys[0])
    firsts = [
        first[inverse] for _, first, inverse in (np.unique(key, return_index=True, return_inverse=True) for key in keys)
    ]
    links = coo_array(
        (np.ones(rows * len(keys)), (np.tile(np.arange(rows), len(keys)), np.concatenate(firsts))),
        (rows, rows),
    )
    return connected_components(links, directed=False)[1]


def _keys(table: pd.DataFrame) -> Array:
    return pd.util.hash_pandas_object(table, index=False).to_numpy()
