"""Doubling the replicates until a comparison is settled: the looks, and what follows each of them."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import accumulate

from nofluke.config.params import MOST_REPLICATES
from nofluke.stats.intervals import ALPHA, Effect, Stop
from nofluke.stats.outlook import FUTURES

_LEAST_CHANCE = 0.02  # that the last look settles it, below which no more replicates are spent on it

IsSettled = Callable[[Effect], bool]


def has_verdict(effect: Effect) -> bool:
    return effect.verdict not in ("inconclusive", "no_verdict")


@dataclass(frozen=True)
class Looks:
    """Each look has an equal share of the chance of a false finding, so an interval holds at whichever is the last."""

    first: int  # replicates
    most: int | None = None  # unless there is one look, as by default
    can_grow: bool = True  # which rolling origins cannot, since their windows depend on their number

    @property
    def counts(self) -> list[int]:
        """The replicates at each look."""
        counts = [self.first]
        while self.most and self.can_grow and counts[-1] < self.most:
            counts.append(min(2 * counts[-1], self.most))
        return counts

    def follow_up(self, effect: Effect, ran: int, family: int, is_settled: IsSettled = has_verdict) -> None:
        """If it is open after `ran` replicates, note on it how many the next look takes, or else why there is none."""
        if is_settled(effect):
            return
        if self.most:
            effect.stopped = self._why_to_stop(effect, ran, family, is_settled)
        if self.most and not effect.stopped:
            effect.next_look = next(count for count in self.counts if count > ran)
        elif effect.needed and self.can_grow:
            effect.advised = self._limit_to_advise(effect, ran, family)

    def _why_to_stop(self, effect: Effect, ran: int, family: int, is_settled: IsSettled) -> Stop | None:
        last, outlook = self.counts[-1], effect.outlook
        if not self.can_grow:
            return "rolling"
        if ran >= last:
            return "limit"
        if outlook is None:  # a score rests on one block of test rows, or hardly any replicate has one
            return "test_rows" if effect.needs_rows else None
        futures = outlook.intervals(outlook.ran * last // ran, ALPHA / family / len(self.counts))
        settled = accumulate(is_settled(effect.with_interval(*interval)) for interval in futures)
        if any(count >= _LEAST_CHANCE * FUTURES for count in settled):
            return None
        if outlook.lasting_share > 0.5:
            return "test_rows" if outlook.of_rows else "overlap"
        return "goal" if effect.censored else "too_small"

    def _limit_to_advise(self, effect: Effect, ran: int, family: int) -> int | None:
        """The least `max_replicates` that would probably settle it, given what its own looks cost."""
        outlook, bound = effect.outlook, effect.scale.bound(effect.margin)
        for looks, count in enumerate(Looks(self.first, MOST_REPLICATES).counts, 1):
            is_new, alpha = count > (self.most or ran), ALPHA / family / looks
            if outlook and is_new and outlook.is_enough(outlook.ran * count // ran, bound, alpha):
                return count
        return None


ONE_LOOK = Looks(0, can_grow=False)  # where replicates are not ours to add, as with a suite's tasks
