"""Choose among a variant's trials by their validation scores."""

from typing import Any

import numpy as np

from nofluke.rows import Array
from nofluke.scoring.intervals import Scale, estimate
from nofluke.scoring.results import Trial, Tuning
from nofluke.scoring.sheets import Sheet


def choose(sheets: list[Sheet], scale: Scale, overlapping: bool) -> Array:
    """The trial for each replicate.

    All share the one that is best on average, unless their splits overlap. One replicate's
    validation rows are then another's test rows, so each has to choose for itself.
    """
    scores = np.array([sheet.validation for sheet in sheets])
    gains = scale.sign * scale.transform(scores)
    # A trial that diverged counts as the worst that did not, and loses a tie with it.
    finite = np.isfinite(gains)
    gains = np.where(finite, gains, gains[finite].min() - 1e-9 if finite.any() else 0)
    gains = gains if overlapping else gains.mean(axis=1, keepdims=True)
    # A tie goes to the trial nearest the middle of the grid.
    order = np.abs(np.arange(len(sheets)) - (len(sheets) - 1) / 2).argsort(kind="stable")
    return np.broadcast_to(order[gains[order].argmax(axis=0)], scores.shape[1])


def describe(settings: list[dict[str, Any]], sheets: list[Sheet], choices: Array, overlap: float) -> Tuning:
    trials = [
        Trial(
            setting=setting,
            score=estimate([each for each in sheet.validation if np.isfinite(each)], overlap),
            chosen=int((choices == index).sum()),
            diverged=len(sheet.diverged),
        )
        for index, (setting, sheet) in enumerate(zip(settings, sheets, strict=True))
    ]
    best = settings[np.bincount(choices).argmax()]
    return Tuning(trials=trials, at_edge=[key for key in best if _at_edge(best[key], [each[key] for each in settings])])


def _at_edge(value: Any, tried: list[Any]) -> bool:
    """Zero is no edge, since no grid could go below it."""
    numeric = all(isinstance(each, int | float) and not isinstance(each, bool) for each in tried)
    return numeric and value != 0 and min(tried) < max(tried) and value in (min(tried), max(tried))
