"""Find rows that are windows of one series. Split at random, a test row's future would be among the training rows."""

from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from nofluke.data.rows import Array
from nofluke.errors import UserError

_PROBES = 200  # rows that are looked for among all the others
_MOST_STEPS = 64  # of a row's start, by which it is recognised
_STEPS_FOR_RISES = 24  # from which a row's rises and falls may tell it from all the others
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
    """Raise if rows are windows of one series, unless they are in one group and so stay on one side."""
    groups = np.arange(len(inputs)) if groups is None else groups
    neighbours = inputs[:_MOST_COMPARED]
    are_apart = np.mean(groups[1:] == groups[:-1]) <= 0.5
    if overlap(inputs, groups) or (are_apart and (_columns_lag(neighbours) or _rises_move_along(neighbours))):
        raise UserError(
            "the rows are shifted copies of each other, as the windows or lags of a series are. Split at random, "
            f"a model would be tested on what it was trained on. {advice}"
        )


def refuse_interleaved_sets(inputs: Array, in_test: Array) -> None:
    """Raise if test rows share steps with training windows both before and after them."""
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
        steps = windows.shape[1]
        stride = _stride(windows, groups, probes, least_share=0.05) if steps >= 3 else 0
        if not stride and steps >= _STEPS_FOR_RISES:
            stride = _stride(_rises(windows), groups, probes, least_share=0.5)
        if stride:
            return Overlap(steps, stride)
    return None


def _stride(windows: Array, groups: Array, probes: Array, least_share: float) -> int:
    """Find the shift from one window to the next, or 0 if there is none.

    It is the least shift at which far more probes meet another row's start than would by chance.
    """
    steps = windows.shape[1]
    length = min(_MOST_STEPS, max(2, steps // 2))
    weights = _weights(length, seed=1)
    starts = _step_keys(windows[:, :length]) @ weights
    keys, rows, counts = np.unique(starts, return_index=True, return_counts=True)

    shifted = sliding_window_view(_step_keys(windows[probes]), length, axis=1) @ weights
    indices = np.searchsorted(keys, shifted).clip(max=len(keys) - 1)
    holders = np.where(keys[indices] == shifted, counts[indices], 0)
    # A start that many rows have, such as a blank margin, shows nothing.
    are_met = (holders == 1) & (groups[rows[indices]] != groups[probes, None])
    matches = np.array([len(np.unique(own[met])) for own, met in zip(indices.T, are_met.T, strict=True)])
    by_chance = len(probes) * counts[counts == 2].sum() / len(starts)
    if matches.max() < max(least_share * len(probes), _FEWEST_MATCHES + 5 * by_chance):
        return 0
    return int(np.argmax(matches >= matches.max() / 2))


def _rises(windows: Array) -> Array:
    """Mark each step at which a window rises, which scaling the window does not change."""
    return windows[:, 1:] > windows[:, :-1]


def _step_keys(windows: Array) -> Array:
    """A 64-bit hash of each step of each row."""
    words = np.ascontiguousarray(windows, np.float64 if windows.itemsize > 4 else np.float32)
    words = words.reshape(*windows.shape[:2], -1).view(np.uint32)
    keys = np.einsum("ijk,k->ij", words, _weights(words.shape[-1], seed=0))
    return keys ^ (keys >> 32)


def _weights(count: int, seed: int) -> Array:
    return np.random.default_rng(seed).integers(2**64, size=count, dtype=np.uint64)


def _rises_move_along(inputs: Array) -> bool:
    """Whether each row rises and falls as the row before it did, a step earlier."""
    if not _vary(inputs.reshape(len(inputs), -1)[:, :_MOST_COMPARED]).any():
        return False
    for axis in (axis for axis in range(1, inputs.ndim) if inputs.shape[axis] >= 4):
        rises = _rises(np.moveaxis(inputs, axis, 1))
        moved, unmoved = rises[1:, :-1] != rises[:-1, 1:], rises[1:, 1:] != rises[:-1, 1:]
        if unmoved.mean() > 0.1 and moved.mean() < unmoved.mean() / 20:
            return True
    return False


def _vary(columns: Array) -> Array:
    """Mark the columns with many values. Those with few, such as a flag for each weekday, lag by design."""
    ordered = np.sort(columns, axis=0)
    return (ordered[1:] > ordered[:-1]).sum(axis=0) > 31


def _columns_lag(inputs: Array) -> bool:
    """Whether a column rises and falls as another did a row before. It sees lags among other columns, scaled or not."""
    values = inputs.reshape(len(inputs), -1)[:, :_MOST_COMPARED]
    values = values[:, _vary(values)]
    rises = np.float32(values[1:] > values[:-1])

    def disagreements(first: Array, second: Array) -> Array:
        return first.T @ (1 - second) + (1 - first).T @ second

    lagged, unlagged = disagreements(rises[1:], rises[:-1]), disagreements(rises, rises)
    # Two columns that each only zigzag would also agree a row apart, and again three rows apart.
    later = disagreements(rises[3:], rises[:-3])
    return bool((np.minimum(unlagged, later) >= 2 * _FEWEST_MATCHES + 10 * lagged).any())
