"""Race a search's trials over replicates, so that poor ones get few."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nofluke.data.rows import Array
from nofluke.stats.intervals import Scale

_MOST_REPLICATES = 32


class Rung(NamedTuple):
    trials: int  # the best so far, which go on
    replicates: int  # that each of them then has in all


def rungs(trials: int, replicates: int) -> list[Rung]:
    """A quarter of the trials go on to four times the replicates. Few trials are dropped later, since they cost little.

    `replicates` is the number that the study reports, and no trial is raced on more.
    """
    size = max(trials, min(replicates, 2 * _MOST_REPLICATES))
    most = min(_MOST_REPLICATES, replicates, max(size // 2, 4))
    counts = [count for count in (2, 8) if count < most] + [most]
    reached = {min(trials, -(-2 * size // count)): count for count in counts}  # a rung that drops none is left out
    return [Rung(*rung) for rung in reached.items()]


def ranking(scores: Array, scale: Scale) -> Array:
    """The rows of [trials, replicates] scores, from the best mean down. Ties go to those nearest the middle."""
    order = from_the_middle(len(scores))
    return order[np.argsort(-gains(scores, scale).mean(axis=1)[order], kind="stable")]


def from_the_middle(trials: int) -> Array:
    return np.abs(np.arange(trials) - (trials - 1) / 2).argsort(kind="stable")


def gains(scores: Array, scale: Scale) -> Array:
    """More is better. A replicate that diverged counts as the worst that did not, and loses a tie with it."""
    finite = np.isfinite(scores)
    found = scale.sign * scale.transform(np.where(finite, scores, 1))
    known = found[finite] if finite.any() else np.zeros(1)
    return np.where(finite, found, known.min() - 1e-9 * (np.ptp(known) or abs(known[0]) or 1))


class Race:
    """Successive halving. Train `alive` on `replicates`, hand in their scores, and repeat until `is_over`."""

    def __init__(self, trials: Sequence[int], rungs: Sequence[Rung]) -> None:
        self.alive, self._rungs = list(trials), list(rungs)
        self.done = 0  # replicates that each of those has had

    @property
    def is_over(self) -> bool:
        return len(self.alive) == 1

    @property
    def replicates(self) -> int:
        return self._rungs[0].replicates

    def advance(self, scores: Array, scale: Scale) -> None:
        """With the [alive, replicates] scores so far."""
        self.done = self._rungs.pop(0).replicates
        kept = self._rungs[0].trials if self._rungs else 1
        self.alive = [self.alive[place] for place in sorted(ranking(scores, scale)[:kept])]
