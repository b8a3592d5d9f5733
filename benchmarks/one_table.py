"""For the calibration: studies that split one series, or one table with a rare class, as nofluke does.

Each function gives [variants, replicates] scores, of which higher is better, and the replicates' dependence.
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import signal

from nofluke.data import splits
from nofluke.stats.sampling import Dependence


def equal_forecasters(replicates, rng, variants=5, steps=1000, horizon=24):
    """Each sees one of several equally useful series, and fits a line to the target's next steps."""
    parts = signal.lfilter([1], [1, -0.9], rng.normal(size=(variants, steps)))
    inputs, targets = parts[:, :-horizon], sliding_window_view(parts.sum(0)[1:], horizon)

    def errors(train, test):
        slopes = inputs[:, train] @ targets[train] / (inputs[:, train] ** 2).sum(1, keepdims=True)
        return ((inputs[:, test, None] * slopes[:, None] - targets[test]) ** 2).mean((1, 2))

    return _over(_in_time(len(targets), replicates, horizon), lambda *rows: -np.log(errors(*rows)), serial=True)


def random_walk(replicates, rng, in_time=True, steps=400, history=48, horizon=24):
    """The last value, which nothing can beat, and then the nearest neighbour."""
    windows = sliding_window_view(rng.normal(size=steps).cumsum(), history + horizon)
    inputs, targets = np.ascontiguousarray(windows[:, :history]), windows[:, history:]
    distances = (inputs**2).sum(1) - 2 * inputs @ inputs.T  # but for a constant in each row

    def errors(train, test):
        nearest = train[distances[test][:, train].argmin(1)]
        return [np.mean((predicted - targets[test]) ** 2) for predicted in (inputs[test, -1:], targets[nearest])]

    rows = len(windows)
    chosen = _in_time(rows, replicates, horizon) if in_time else _at_random(np.zeros(rows), replicates, rng)
    return _over(chosen, lambda *rows: -np.log(errors(*rows)), serial=in_time)


def rare_class(replicates, rng, variants=5, rows=2000, positives=20, strength=2.0):
    """The average precision of equally useful columns."""
    is_positive = np.arange(rows) < positives
    columns = strength * is_positive + rng.normal(size=(variants, rows))

    def average_precision(train, test):
        hits = is_positive[test][(-columns[:, test]).argsort(1)]
        return (hits * hits.cumsum(1) / np.arange(1, len(test) + 1)).sum(1) / hits.sum(1)

    return _over(_at_random(is_positive, replicates, rng), average_precision)


def _in_time(rows, replicates, horizon):
    return [splits.rolling(np.arange(rows), np.arange(rows), k, replicates, horizon - 1) for k in range(replicates)]


def _at_random(strata, replicates, rng):
    return [splits.at_random(splits.shuffled(np.arange(len(strata)), strata, rng), 0.2) for _ in range(replicates)]


def _over(chosen, score, serial=False):
    test_share = np.mean([len(split.test) / (len(split.test) + len(split.train)) for split in chosen])
    return np.transpose([score(split.train, split.test) for split in chosen]), Dependence.of_splits(test_share, serial)
