"""Choose among a variant's trials by their validation scores."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from nofluke.data.rows import Array
from nofluke.stats.intervals import Scale, estimate
from nofluke.stats.results import TrialResult, Tuning
from nofluke.stats.sampling import Dependence


@dataclass
class Scores:
    """One recipe's scores: for each column, one for each replicate."""

    scores: dict[str, list[float]] = field(default_factory=lambda: defaultdict(list))
    validation: list[float] = field(default_factory=list)  # on the main metric
    diverged: list[int] = field(default_factory=list)


def choose(trial_scores: list[Scores], scale: Scale, overlapping: bool) -> Array:
    """The trial for each replicate.

    All share the one that is best on average, unless their splits overlap. One replicate's
    validation rows are then another's test rows, so each has to choose for itself.
    """
    scores = np.array([own.validation for own in trial_scores])
    gains = scale.sign * scale.transform(scores)
    # A trial that diverged counts as the worst that did not, and loses a tie with it.
    finite = np.isfinite(gains)
    known = gains[finite] if finite.any() else np.zeros(1)
    gains = np.where(finite, gains, known.min() - 1e-9 * (np.ptp(known) or abs(known[0]) or 1))
    gains = gains if overlapping else gains.mean(axis=1, keepdims=True)
    # A tie goes to the trial nearest the middle of the grid.
    order = np.abs(np.arange(len(trial_scores)) - (len(trial_scores) - 1) / 2).argsort(kind="stable")
    return np.broadcast_to(order[gains[order].argmax(axis=0)], scores.shape[1])


def describe(
    settings: list[dict[str, Any]], trial_scores: list[Scores], choices: Array, dependence: Dependence
) -> Tuning:
    trials = [
        TrialResult(
            setting=setting,
            score=estimate([each for each in own.validation if np.isfinite(each)], dependence),
            chosen=int((choices == index).sum()),
            diverged=len(own.diverged),
        )
        for index, (setting, own) in enumerate(zip(settings, trial_scores, strict=True))
    ]
    best = settings[np.bincount(choices).argmax()]
    return Tuning(trials=trials, at_edge=[key for key in best if _at_edge(best[key], [each[key] for each in settings])])


def _at_edge(value: Any, tried: list[Any]) -> bool:
    """Zero is no edge, since no grid could go below it, and a grid of two values has nothing but edges."""
    numeric = all(isinstance(each, int | float) and not isinstance(each, bool) for each in tried)
    return numeric and value != 0 and len(set(tried)) > 2 and value in (min(tried), max(tried))
