"""For the calibration: studies in which all replicates are tested on the same rows.

Each function gives two variants' scores, [2, replicates], and the same with each block of rows left out. The variants
are equal by symmetry, each seeing its own part of the inputs.
"""

import numpy as np

from nofluke.stats.jackknife import BLOCKS_FOR_MEANS, BLOCKS_FOR_OTHERS


def squared_errors(replicates, rng, rows=200):
    parts = rng.normal(size=(2, 1, rows))
    target = parts.sum(0) + rng.normal(size=rows)
    slopes = rng.normal(1, 0.1, (2, replicates, 1))
    return _means(-((slopes * parts + rng.normal(0, 0.1, (2, replicates, rows)) - target) ** 2))


def heavy_tails(replicates, rng, rows=200):
    """Here they differ in all but their mean: one's errors are normal, and the other's follow a t distribution."""
    errors = np.array([rng.normal(size=rows), rng.standard_t(5, rows) * np.sqrt(3 / 5)])
    return _means(-((errors[:, None] + rng.normal(0, 0.1, (2, replicates, rows))) ** 2))


def accuracies(replicates, rng, rows=200, own=0.5, seeds=0.2):
    """A row's margin is shared, apart from what is each variant's `own`, and from what its `seeds` change."""
    margins = rng.normal(1.5, 1, rows) + rng.normal(0, own, (2, 1, rows))
    return _means((margins + rng.normal(0, seeds, (2, replicates, rows)) > 0).astype(float))


def areas_under_roc(replicates, rng, rows=200, share=0.3):
    positive = np.arange(rows) < max(2, rng.binomial(rows, share))
    predicted = positive + rng.normal(size=(2, 1, rows)) + rng.normal(0, 0.2, (2, replicates, rows))
    in_order = (predicted[..., positive, None] > predicted[..., None, ~positive]).astype(np.float32)
    kept = (rng.permutation(rows) % BLOCKS_FOR_OTHERS != np.arange(BLOCKS_FOR_OTHERS)[:, None]).astype(np.float32)
    positives, negatives = kept[:, positive], kept[:, ~positive]
    with np.errstate(invalid="ignore"):
        left_out = ((in_order @ negatives.T) * positives.T).sum(-2) / (positives.sum(1) * negatives.sum(1))
    return in_order.mean((-2, -1)), left_out.astype(float)


def _means(by_row):
    blocks = min(by_row.shape[-1], BLOCKS_FOR_MEANS)
    by_block = by_row.reshape(*by_row.shape[:2], blocks, -1).mean(-1)
    return by_row.mean(-1), (by_block.sum(-1, keepdims=True) - by_block) / (blocks - 1)
