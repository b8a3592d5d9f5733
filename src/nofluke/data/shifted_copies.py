"""Find rows that are windows of one series. Split at random, a test row's future would be among the training rows."""

from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from nofluke.data.rows import Array
from nofluke.errors import UserError

_PROBES = 200  # rows that are looked for among all the others
_MOST_STEPS = 64  # of a row's start, by which it is recognised
_FEWEST_MATCHES = 10
_MOST_COMPARED = 500  # rows, and values of each, when neighbours are compared
_MOST_PROBED_VALUES = 2**21


class Overlap(NamedTuple):
    steps: int  # in a window
    stride: int  # from one window to the next

    @property
    def reach(self) -> int:
        """How many of the following windows share a step with this one."""
        return (self.steps - 1) // self.stride


def refuse_random_split(inputs: Array, groups: Array | None, advice: str) -> None:
    """Copies within one group do no harm, since a group stays on one side."""
    groups = np.arange(len(inputs)) if groups is None else groups
    if overlap(inputs, groups) or _follow_each_other(inputs, groups):
        raise UserError(
            "the rows are shifted copies of each other, as the windows or lags of a series are. Split at random, "
            f"a model would be tested on what it was trained on. {advice}"
        )


def refuse_interleaved_sets(inputs: Array, in_test: Array) -> None:
    """A test set that follows its training set shares steps with earlier windows alone."""
    probes = np.flatnonzero(in_test)
    if all(overlap(inputs, in_test, probes, backwards) for backwards in (False, True)):
        raise UserError(
            "the test rows are shifted copies of training rows before and after them, as when the windows of a "
            "series are split at random. Test on windows that come after all the training windows."
        )


def overlap(inputs: Array, groups: Array, probes: Array | None = None, backwards: bool = False) -> Overlap | None:
    """Whether rows hold the start of a row of another group, along any axis and in any order of the rows."""
    probes = np.arange(len(inputs)) if probes is None else probes
    count = min(_PROBES, max(2 * _FEWEST_MATCHES, _MOST_PROBED_VALUES // inputs[0].size))
    probes = np.random.default_rng(0).permutation(probes)[:count]
    for axis in range(1, inputs.ndim):
        windows = np.moveaxis(inputs, axis, 1)[:, :: -1 if backwards else 1]
        if windows.shape[1] >= 3 and (stride := _stride(windows, groups, probes)):
            return Overlap(windows.shape[1], stride)
    return None


def _stride(windows: Array, groups: Array, probes: Array) -> int:
    """The least shift at which far more probes meet another row's start than do unshifted, which measures chance."""
    steps = windows.shape[1]
    length = min(_MOST_STEPS, max(2, steps // 2))
    weights = _weights(length, seed=1)
    starts = _step_keys(windows[:, :length]) @ weights
    keys, rows, counts = np.unique(starts, return_index=True, return_counts=True)

    shifted = sliding_window_view(_step_keys(windows[probes]), length, axis=1) @ weights
    places = np.searchsorted(keys, shifted).clip(max=len(keys) - 1)
    holders = np.where(keys[places] == shifted, counts[places], 0)
    # A start that many rows have, such as a blank margin, shows nothing.
    matches = ((holders == 1) & (groups[rows[places]] != groups[probes, None])).sum(axis=0)
    by_chance = (holders[:, 0] == 2).sum()
    if matches.max() < max(_FEWEST_MATCHES, len(probes) / 20, 4 * by_chance):
        return 0
    return int(np.argmax(matches >= matches.max() / 2))


def _step_keys(windows: Array) -> Array:
    """A 64-bit hash of each step of each row."""
    words = np.ascontiguousarray(windows, np.float64 if windows.itemsize > 4 else np.float32)
    words = words.reshape(*windows.shape[:2], -1).view(np.uint32)
    keys = np.einsum("ijk,k->ij", words, _weights(words.shape[-1], seed=0))
    return keys ^ (keys >> 32)


def _weights(count: int, seed: int) -> Array:
    return np.random.default_rng(seed).integers(2**64, size=count, dtype=np.uint64)


def _follow_each_other(inputs: Array, groups: Array) -> bool:
    """Whether a column rises and falls as another did a row before. It sees lags among other columns, scaled or not."""
    values = inputs[:_MOST_COMPARED].reshape(min(len(inputs), _MOST_COMPARED), -1)[:, :_MOST_COMPARED]
    if np.mean(groups[1:] == groups[:-1]) > 0.5:
        return False
    # Columns of a few values, such as a flag for each day of the week, follow each other by design.
    varied = (np.diff(np.sort(values, axis=0), axis=0) > 0).sum(axis=0) > 31
    rises = np.float32(values[1:, varied] > values[:-1, varied])

    def disagreements(first: Array, second: Array) -> Array:
        return first.T @ (1 - second) + (1 - first).T @ second

    lagged, unlagged = disagreements(rises[1:], rises[:-1]), disagreements(rises, rises)
    # Two columns that each only zigzag would also agree a row apart, and again three rows apart.
    later = disagreements(rises[3:], rises[:-3])
    return bool((np.minimum(unlagged, later) >= 2 * _FEWEST_MATCHES + 10 * lagged).any())
