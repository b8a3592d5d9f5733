"""Simulated studies with `max_replicates`, judged by the product's own comparisons at each look."""

from dataclasses import dataclass

import numpy as np

from nofluke.stats.comparisons import Comparisons
from nofluke.stats.intervals import Scale
from nofluke.stats.looks import Looks
from nofluke.stats.sampling import INDEPENDENT

_SCALES = {"score": Scale(higher_is_better=True, ratio=False)}


@dataclass
class Outcome:
    comparisons: list
    replicates: list[int]  # of each variant

    @property
    def has_finding(self):
        return any(found.verdict in ("better", "worse") for found in self.comparisons)


def until_settled(scores, first, dependence=INDEPENDENT, left_out=None, margin=0.0):
    """`scores` is [variants, replicates], with the reference first. `left_out` is [variants, replicates, blocks]."""
    looks, counts = Looks(first, len(scores[0])), [first] * len(scores)
    while True:
        comparisons = _compared(scores, counts, looks, dependence, left_out, margin)
        waiting = [found for found in comparisons if found.next_look]
        if not waiting:
            return Outcome(comparisons, counts)
        for found in waiting:
            for place in (int(found.variant), int(found.against)):
                counts[place] = max(counts[place], found.next_look)


def peeking(scores, first):
    """Doubling until something shows, with intervals that allow for one look."""
    for count in Looks(first, len(scores[0])).counts:
        counts = [count] * len(scores)
        outcome = Outcome(_compared(scores, counts, Looks(count, can_grow=False), INDEPENDENT, None, 0.0), counts)
        if outcome.has_finding:
            break
    return outcome


def _compared(scores, counts, looks, dependence, left_out, margin):
    def seen(table):
        return {str(place): {"score": np.asarray(table[place][:count])} for place, count in enumerate(counts)}

    without_blocks = {} if left_out is None else seen(left_out)
    study = Comparisons(seen(scores), _SCALES, "score", margin, dependence, [], ["0"], {}, (), without_blocks, looks)
    return study.standard()
