"""Which rows a replicate's training and test sets share, and which all replicates share."""

from collections.abc import Iterable, Iterator

import numpy as np

from nofluke.data.rows import Array, Rows, Splits
from nofluke.errors import UserError

_IMPLAUSIBLE = 1e-9  # as a chance that fresh rows would all repeat training rows
_LONG_RUN = 30  # rows that agree in order, which fresh draws would not


class Survey:
    """Looks over the replicates' rows as they are drawn."""

    def __init__(self) -> None:
        self._seen_shares: list[float] = []
        self._test_sets: set[int] = set()

    def checked(self, replicates: Iterable[Splits]) -> Iterator[Splits]:
        for splits in replicates:
            train, test = splits["train"], splits["test"]
            seen, test_keys = seen_in_training(train, test), row_keys(test, targets=True)
            if seen.any():
                _refuse_copies(row_keys(train, targets=True), test_keys)
            self._seen_shares.append(float(seen.mean()))
            self._test_sets.add(int(test_keys.sum()))
            yield splits

    @property
    def seen_share(self) -> float:
        """The share of test rows whose inputs are also among the training rows."""
        return float(np.mean(self._seen_shares))

    @property
    def has_one_test_set(self) -> bool:
        return len(self._test_sets) == 1 < len(self._seen_shares)


def seen_in_training(train: Rows, test: Rows) -> Array:
    return _among(row_keys(test), row_keys(train))


def _among(keys: Array, others: Array) -> Array:
    """As `numpy.isin`, which takes ten times as long on hashes."""
    others = np.sort(others)
    return others[np.searchsorted(others, keys).clip(max=len(others) - 1)] == keys


def _refuse_copies(train: Array, test: Array) -> None:
    """Raise if the test rows are the training rows, unless the task is so small that they repeat by chance."""
    counts, shared = np.unique(train, return_counts=True)[1], min(len(train), len(test))
    chance_of_a_new_row = (counts == 1).sum() / len(train)  # Good and Turing's estimate
    all_repeat = _among(test, train).all() and (1 - chance_of_a_new_row) ** len(test) < _IMPLAUSIBLE
    if all_repeat or (shared >= _LONG_RUN and len(counts) > 1 and (train[:shared] == test[:shared]).all()):
        raise UserError(
            "the task's test rows are its training rows, so a model could score by memory alone. "
            "A function should draw every row from the `rng` that it is given, not from a seed of its own."
        )


def row_keys(rows: Rows, targets: bool = False) -> Array:
    """A 64-bit hash of each row, whatever its padding holds."""
    inputs = rows.inputs
    if rows.mask is not None and inputs.ndim > 1:
        inputs = np.where(np.expand_dims(rows.mask, tuple(range(2, inputs.ndim))), inputs + 1, 0)
    keys = np.zeros(len(rows), dtype=np.uint64)
    for seed, values in enumerate([inputs, rows.targets][: 1 + targets]):
        words = np.ascontiguousarray(values).reshape(len(rows), -1).view(np.uint32)
        keys += np.einsum(
            "ij,j->i", words, np.random.default_rng(seed).integers(2**64, size=words.shape[1], dtype=np.uint64)
        )
    return (keys ^ (keys >> 32)) * 0x9E3779B97F4A7C15  # mixed, so that a sum of keys tells sets of rows apart
