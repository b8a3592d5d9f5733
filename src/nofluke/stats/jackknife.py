"""The luck of a test set that all replicates share, from their scores with one block of its rows left out at a time.

Such a table of scores is [replicates, blocks], and is called `left_out` everywhere.
"""

from collections.abc import Callable

import numpy as np

from nofluke.data.rows import Array
from nofluke.stats.sampling import SamplingError

BLOCKS_FOR_MEANS = 100
BLOCKS_FOR_OTHERS = 40  # each of which takes scoring nearly all the rows again
REPLICATES_USED = 64  # at most
_MOST_SKEWNESS = 0.15  # of the mean. Allowing for more prevents no false finding, and lets one odd row hide any gain

Score = Callable[[Array], float]  # of the rows that a mask chooses


def dealt(rows: int, count: int) -> Array:
    """Each row's block, at random, so that the order of the rows does not matter."""
    return np.random.default_rng(0).permutation(rows) % count


def left_out_scores(score: Score, blocks: Array, count: int) -> Array:
    return np.array([score(blocks != block) for block in range(count)])


def left_out_means(values: Array, blocks: Array, count: int, weights: Array | None = None) -> Array:
    """The same for a mean of `values`, with no need to score anything again."""
    weights = np.ones(len(values)) if weights is None else weights
    totals, sizes = np.bincount(blocks, values * weights, count), np.bincount(blocks, weights, count)
    others = 1 - np.eye(count)
    with np.errstate(invalid="ignore"):
        return (others * totals).sum(axis=1) / (others * sizes).sum(axis=1)


def rows_error(left_out: Array) -> SamplingError | None:
    """What the rows add to the error of the replicates' mean. It is infinite if a score rests on one block alone.

    Replicates and rows are crossed random effects. Each replicate's own luck on each row already shows in the
    spread of their scores, so it is taken out here.
    """
    replicates, blocks = left_out.shape
    if not np.isfinite(left_out).all():
        return SamplingError(np.inf, 0.0, 1)
    if not np.ptp(left_out, axis=1).any():
        return None
    influences = (blocks - 1) * (left_out.mean(axis=1, keepdims=True) - left_out)
    shared = influences.mean(axis=0)
    whole = float(shared.var(ddof=1)) / blocks
    own_freedom = (replicates - 1) * (blocks - 1)
    own = float(((influences - shared) ** 2).sum()) / own_freedom / (replicates * blocks)
    if whole <= own:
        return None
    # Where a few blocks hold most of the luck, as with a rare class, its size is less well known.
    kurtosis = float((shared**4).mean() / (shared**2).mean() ** 2)
    whole_freedom = (blocks - 1) * 2 / min(max(2, kurtosis - 1), 8)
    freedom = (whole - own) ** 2 / (whole**2 / whole_freedom + own**2 / own_freedom)
    limit = _MOST_SKEWNESS * (whole - own) ** 1.5
    return SamplingError(whole - own, float(np.clip((shared**3).mean() / blocks**2, -limit, limit)), freedom)


def in_halves(left_out: Array) -> Array:
    """The means of its even and of its odd replicates, which `rows_error` takes in place of the whole table."""
    return np.array([left_out[0::2].mean(axis=0), left_out[1::2].mean(axis=0)])
