"""Scores for replicates that diverged, which always count against their variant."""

from collections.abc import Collection

import numpy as np

from nofluke.data.rows import Array
from nofluke.stats.intervals import Scale
from nofluke.stats.results import ScoreTable


def with_stand_ins(scores: ScoreTable, baselines: Collection[str], scales: dict[str, Scale]) -> ScoreTable:
    """A score that is not finite becomes the worst of its variant's own, and of anything's on that replicate."""
    mended: ScoreTable = {name: {} for name in scores}
    for column, scale in scales.items():
        losses = _padded({name: -scale.sign * own[column] for name, own in scores.items() if column in own})
        every = np.array(list(losses.values()))
        guesses = np.array([losses[name] for name in baselines] or [np.full(every.shape[1], np.inf)])
        worst_guess, worst_of_all = _worst(guesses), _worst(every)
        undefined = np.isnan(guesses).all(axis=0)  # on those rows, and so for every variant alike
        for name, own in losses.items():
            stand_ins = np.fmax(worst_guess if name in baselines else worst_of_all, _worst(own))
            # Where no baseline marks what failure costs, it costs as much again as success gained.
            stand_ins += np.where(np.isnan(worst_guess), np.nan_to_num(stand_ins + _worst(-own)), 0)
            filled = np.where(np.isfinite(own), own, np.where(undefined, np.nan, stand_ins))
            mended[name][column] = -scale.sign * filled[: len(scores[name][column])]
    return mended


def _padded(losses: dict[str, Array]) -> dict[str, Array]:
    """To one length. A replicate that a variant lacks is infinite, and so stands in for no other's score."""
    length = max(map(len, losses.values()), default=0)
    return {name: np.append(own, np.full(length - len(own), np.inf)) for name, own in losses.items()}


def _worst(losses: Array) -> Array:
    """Of the finite ones along the first axis, or NaN if there are none."""
    return np.fmax.reduce(np.where(np.isfinite(losses), losses, np.nan), axis=0)
