"""Choose among a variant's trials by their validation scores, and describe the search."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from nofluke.config.ranges import Range
from nofluke.data.rows import Array
from nofluke.stats.intervals import Scale, estimate
from nofluke.stats.racing import from_the_middle, gains
from nofluke.stats.results import TrialResult, Tuning
from nofluke.stats.sampling import Dependence

_EDGE, _LEANING = 0.15, 0.4  # shares of a range


@dataclass
class Scores:
    """One recipe's scores: for each column, one for each replicate."""

    scores: dict[str, list[float]] = field(default_factory=lambda: defaultdict(list))
    validation: list[float] = field(default_factory=list)  # on the main metric
    diverged: list[int] = field(default_factory=list)


def choose_for_each(scores: Array, scale: Scale) -> Array:
    """Each replicate's own best of the [trials, replicates] scores. A tie goes to the trial nearest the middle."""
    order = from_the_middle(len(scores))
    return order[gains(scores, scale)[order].argmax(axis=0)]


def describe(
    settings: list[dict[str, Any]],
    scores: list[Array],
    choices: Array,
    ranges: dict[str, Any],
    scale: Scale,
    dependence: Dependence,
) -> Tuning:
    """Each trial has the validation scores of as many replicates as it was given, which are the first ones."""
    best = int(np.bincount(choices).argmax())
    paired = _paired_gains(scores, best, scale)
    trials = [
        TrialResult(
            setting=setting,
            score=estimate(own[np.isfinite(own)], dependence).within(0 if scale.ratio else -np.inf, np.inf),
            chosen=int((choices == index).sum()),
            diverged=int(np.isinf(own).sum()),
            replicates=len(own),
            paired=_as_score(paired[index], scale) if np.isfinite(own).any() else None,
        )
        for index, (setting, own) in enumerate(zip(settings, scores, strict=True))
    ]
    leaders = [settings[index] for index in np.argsort(-paired, kind="stable")[: max(len(settings) // 4, 1)]]
    at_edge = [
        key
        for key, value in settings[best].items()
        if (
            _near_an_end(value, [leader[key] for leader in leaders], Range.of(ranges[key]))
            if key in ranges
            else _first_or_last(value, [setting[key] for setting in settings])
        )
    ]
    expected = [_as_score(gain, scale) for gain in expected_best(paired)]
    return Tuning(trials=trials, at_edge=at_edge, expected_best=expected, ranges=ranges)


def expected_best(values: Array) -> Array:
    """The mean of the largest among 1, 2, ... of these, over all the ways of drawing that many."""
    ordered, ranks = np.sort(values), np.arange(len(values))
    chances, found = np.full(len(values), 1 / len(values)), []  # that each is the largest of those drawn
    for drawn in range(1, len(values) + 1):
        chances /= chances.sum()
        found.append(chances @ ordered)
        chances = chances * np.maximum(ranks - drawn + 1, 0)
    return np.array(found)


def _paired_gains(scores: list[Array], best: int, scale: Scale) -> Array:
    """The best trial's mean, less what each loses to it on the replicates that both have."""
    rows = np.split(gains(np.concatenate(scores), scale), np.cumsum([len(own) for own in scores[:-1]]).astype(int))
    return np.array([rows[best].mean() + (row - rows[best][: len(row)]).mean() for row in rows])


def _as_score(gain: float, scale: Scale) -> float:
    return float(np.exp(scale.sign * gain) if scale.ratio else scale.sign * gain)


def _first_or_last(value: Any, tried: list[Any]) -> bool:
    """Zero is no edge, since no grid could go below it, and a grid of two values has nothing but edges."""
    numeric = all(isinstance(each, int | float) and not isinstance(each, bool) for each in tried)
    return numeric and value != 0 and len(set(tried)) > 2 and value in (min(tried), max(tried))


def _near_an_end(value: float, of_leaders: list[float], searched: Range) -> bool:
    """The other good trials have to lean the same way, since a setting that changes nothing may end anywhere."""
    if searched.is_whole and searched.high - searched.low < 2:
        return False
    share, typical = searched.share(value), float(np.median([searched.share(other) for other in of_leaders]))
    is_low = (share < _EDGE or value == searched.low) and typical < _LEANING and searched.low != 0
    return is_low or ((share > 1 - _EDGE or value == searched.high) and typical > 1 - _LEANING)
