"""Find the rows of a table that have to stay on one side of a split."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from nofluke.data.rows import Array

_FEWEST_RECORDS = 30  # below which rows are the cells of a small design, and no copies


class Copies(NamedTuple):
    repeated: int  # the rows whose inputs an earlier row has too
    keys: Array | None  # that copies share, unless chance explains them


def copies(inputs: pd.DataFrame, targets: Array) -> Copies:
    """Find the rows that are copies of one record, which a split has to keep together.

    Rows of a few small categories repeat in new data too, so keeping those together would test the wrong thing.

    Chance is measured by shuffling each column by itself.
    """
    rows, rng = len(inputs), np.random.default_rng(0)
    keys = _keys(inputs)
    distinct = len(np.unique(keys))
    if distinct == rows:
        return Copies(0, keys)
    by_chance = _distinct_by_chance(inputs, rng)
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
    if targets_vary and count < rows and rows - unrelated_records <= (rows - count) / 4:
        return Copies(rows - distinct, records)
    if targets.dtype.kind == "i" and (classes := _oversampled_classes(inputs, keys, targets, rng)):
        own_keys = np.arange(rows, dtype=records.dtype)
        return Copies(rows - distinct, np.where(np.isin(targets, classes), records, own_keys))
    return Copies(rows - distinct, None)


def _oversampled_classes(inputs: pd.DataFrame, keys: Array, classes: Array, rng: np.random.Generator) -> list[int]:
    """Find the classes whose rows were copied to balance the table.

    A class that was copied up to size has hardly a row that occurs once, though its columns leave room for many.
    """
    counts = {label: np.unique(keys[classes == label], return_counts=True)[1] for label in np.unique(classes)}
    single = {label: np.mean(own == 1) for label, own in counts.items()}
    suspects = [label for label in counts if single[label] < max(single.values()) / 4 and len(counts[label]) >= 10]
    return [label for label in suspects if len(counts[label]) < _distinct_by_chance(inputs[classes == label], rng) / 2]


def _distinct_by_chance(inputs: pd.DataFrame, rng: np.random.Generator) -> int:
    return len(np.unique(_keys(inputs.apply(lambda column: rng.permutation(pd.factorize(column)[0])))))


def _keys(table: pd.DataFrame) -> Array:
    return pd.util.hash_pandas_object(table, index=False).to_numpy()
