"""How well scores rank the positive rows first, as in scikit-learn, whose checks are too slow for a jackknife."""

import numpy as np

from nofluke.data.rows import Array


def roc_auc(is_positive: Array, scores: Array) -> float:
    positives, negatives = _counts_from_the_top(is_positive, scores)
    below = negatives.sum() - negatives.cumsum()
    return float(positives @ (below + negatives / 2) / (positives.sum() * negatives.sum()))


def average_precision(is_positive: Array, scores: Array) -> float:
    positives, negatives = _counts_from_the_top(is_positive, scores)
    precisions = positives.cumsum() / (positives + negatives).cumsum()
    return float(positives @ precisions / positives.sum())


def _counts_from_the_top(is_positive: Array, scores: Array) -> tuple[Array, Array]:
    """The positive and the negative rows at each distinct score."""
    order = np.argsort(-scores)
    starts = np.flatnonzero(np.diff(scores[order], prepend=np.inf))
    positives = np.add.reduceat(is_positive[order].astype(np.float64), starts)
    return positives, np.diff(starts, append=len(scores)) - positives
