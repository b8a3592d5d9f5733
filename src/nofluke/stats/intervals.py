"""Intervals on arrays of scores, and the verdict that one interval gives."""

from bisect import bisect_left
from collections.abc import Callable
from math import ceil, comb, log1p, log2
from typing import Literal, Self

import numpy as np
from numpy.typing import ArrayLike
from pydantic import BaseModel, Field

from nofluke.config.params import MOST_REPLICATES
from nofluke.data.rows import Array
from nofluke.errors import UserError
from nofluke.stats.jackknife import rows_error
from nofluke.stats.outlook import Outlook, settles
from nofluke.stats.sampling import INDEPENDENT, Dependence, SamplingError

ALPHA = 0.05
_MOST_ADVISED = 1_000_000
_ROUNDING = 1e-3  # differences that vary by less than this share of themselves are equal

Verdict = Literal["better", "worse", "equivalent", "inconclusive", "no_verdict"]
Stop = Literal["limit", "too_small", "test_rows", "overlap", "rolling", "goal"]


class Scale(BaseModel, frozen=True):
    """How two scores of a metric are compared."""

    higher_is_better: bool
    ratio: bool
    floor: float = 1e-12

    def transform(self, scores: Array) -> Array:
        if self.ratio and (scores < 0).any():
            raise UserError(f"a score of {np.nanmin(scores):g} has no ratio: compare on the `difference` scale")
        return np.log(np.maximum(scores, self.floor)) if self.ratio else scores

    def transform_left_out(self, left_out: Array) -> Array:
        """Some rows may have negative scores, though their mean has not."""
        return self.transform(np.maximum(left_out, 0) if self.ratio else left_out)

    def geometric_mean(self, scores: Array) -> float | None:
        """What a ratio compares. A difference has none."""
        values = _defined(self.transform(scores))
        return float(np.exp(values.mean())) if self.ratio and len(values) else None

    def bound(self, margin: float) -> float:
        """The margin, in the units of an effect."""
        return log1p(margin) if self.ratio else margin

    def in_units_of(self, scores: ArrayLike) -> Scale:
        """With its floor taken as a share of these scores, so that their units do not matter."""
        values = np.asarray(scores, dtype=float)
        positive = values[np.isfinite(values) & (values > 0)]
        return self.model_copy(update={"floor": self.floor * float(np.median(positive))}) if len(positive) else self

    @property
    def sign(self) -> int:
        """What turns an effect into a gain."""
        return 1 if self.higher_is_better else -1


class Estimate(BaseModel):
    mean: float | None
    low: float | None = None
    high: float | None = None

    def within(self, least: float, most: float) -> Estimate:
        """An accuracy's interval has no use for what lies above 1."""
        if self.low is None or self.high is None:
            return self
        return Estimate(mean=self.mean, low=max(self.low, least), high=min(self.high, most))


class Effect(BaseModel):
    """A variant less its rival: a difference, or the natural logarithm of a ratio."""

    effect: float | None
    low: float | None = None
    high: float | None = None
    p_adjusted: float | None = None
    verdict: Verdict = "no_verdict"
    scale: Scale
    margin: float
    replicates: int
    won: float | None = None  # the share of paired replicates, with a tie as half
    needed: int | None = None  # replicates that would probably settle it, if any number would
    needs_rows: bool = False  # whether the luck of a fixed test set would leave it open even so
    rows_factor: int | None = None  # the times as many test rows that it then takes at least, if any number would do
    censored: bool = False  # whether it is left open because some replicates never reached a goal
    advised: int | None = None  # the `max_replicates` that would probably settle it, if any would
    stopped: Stop | None = None  # why `max_replicates` has left it open
    next_look: int | None = None  # the replicates that it is still waiting for
    outlook: Outlook | None = Field(None, exclude=True, repr=False)

    @property
    def gains(self) -> tuple[float, float]:
        """The least and the most that the variant may be better by."""
        if self.low is None or self.high is None:
            return -np.inf, np.inf
        return (self.low, self.high) if self.scale.higher_is_better else (-self.high, -self.low)

    @property
    def no_worse(self) -> bool:
        return self.gains[0] >= -self.scale.bound(self.margin)

    def with_interval(self, low: float, high: float) -> Self:
        """As it would be judged with another interval."""
        other = self.model_copy(update={"low": low, "high": high})
        other.verdict = _verdict(other)
        if self.censored and other.verdict == "equivalent":
            other.verdict = "inconclusive"
        return other


def estimate(
    scores: ArrayLike, dependence: Dependence = INDEPENDENT, left_out: Array | None = None, looks: int = 1
) -> Estimate:
    """The mean and its 95% interval. A score is NaN where the metric is undefined on those rows."""
    values, of_rows = _defined(scores), None if left_out is None else rows_error(left_out)
    if len(values) < 2 or (of_rows and np.isinf(of_rows.variance)):
        return Estimate(mean=values.mean() if len(values) else None)
    error = SamplingError.of_sum([SamplingError.of(values, dependence), *filter(None, [of_rows])])
    low, high = error.interval(values.mean(), ALPHA / looks)
    return Estimate(mean=values.mean(), low=low, high=high)


def compare(
    scores: ArrayLike,
    against: ArrayLike,
    scale: Scale,
    margin: float = 0.0,
    family: int = 1,
    dependence: Dependence = INDEPENDENT,
    paired: bool = True,
    left_out: Array | None = None,
) -> Effect:
    """One interval, Bonferroni-corrected for a `family` of comparisons: paired, or else Welch's.

    `left_out` has the effect with each block of a fixed test set left out, so that the interval allows for its rows.
    """
    ours, theirs = (scale.transform(np.asarray(each, dtype=float)) for each in (scores, against))
    samples = [_defined(ours - theirs)] if paired else [_defined(ours), -_defined(theirs)]
    count = min(map(len, samples))
    effect = float(sum(sample.mean() for sample in samples)) if count else None
    found = Effect(effect=effect, scale=scale, margin=margin, replicates=count)
    if effect is None or count < 2:
        return found

    alpha, bound, spread = ALPHA / family, scale.bound(margin), float(sum(map(np.ptp, samples)))
    errors = [SamplingError.of(sample, dependence) for sample in samples]
    of_rows = None if left_out is None else rows_error(left_out)
    if of_rows and np.isinf(of_rows.variance):
        return found.model_copy(update={"verdict": "inconclusive", "needs_rows": True})
    if of_rows or (spread > _ROUNDING * abs(effect) and any(error.variance for error in errors)):
        error = SamplingError.of_sum([*errors, *filter(None, [of_rows])])
        (found.low, found.high), p_value = error.interval(effect, alpha), error.p_value(effect)
        of_one = sum(part.variance for part in errors) / (1 / count + dependence.overlap)
        found.outlook = Outlook(effect, count, of_one, dependence.overlap, of_rows)
    else:
        # With no spread to measure, all that counts is the chance of every sign, or every rank, agreeing.
        chance = 2 * 0.5**count if paired else 2 / comb(sum(map(len, samples)), count)
        if chance < alpha:
            found.low, found.high = sum(map(np.min, samples)), sum(map(np.max, samples))
        p_value = chance if effect else 1.0
        found.outlook = Outlook(effect, count, 0.0)
    found.p_adjusted, found.verdict = min(1.0, family * p_value), _verdict(found)
    found.won = float(np.sign(samples[0] * scale.sign).mean() + 1) / 2 if paired else None
    if found.verdict != "inconclusive":
        return found
    found.needed = _needed(found.outlook, bound, alpha, dependence)
    if of_rows and not 0 < (found.needed or 0) <= MOST_REPLICATES:
        found.needed, found.needs_rows = None, True
        found.rows_factor = _least(lambda factor: settles(effect, bound, alpha, of_rows.variance / factor, np.inf), 2)
    return found


def rarest_failure_seen(replicates: int) -> float:
    """The rate below which a failure has more than a 5% chance of showing in no replicate."""
    return 1 - ALPHA ** (1 / replicates)


def _verdict(effect: Effect) -> Verdict:
    (least, most), bound = effect.gains, effect.scale.bound(effect.margin)
    if -bound <= least and most <= bound:
        return "equivalent"
    return "better" if least > 0 else "worse" if most < 0 else "inconclusive"


def _needed(outlook: Outlook, bound: float, alpha: float, dependence: Dependence) -> int | None:
    """Replicates that would probably settle it."""
    if not outlook.has_spread:
        return ceil(log2(2 / alpha))
    if dependence.serial:  # more origins only cut the same span of time finer
        return None
    if outlook.of_rows and outlook.lasting_share > 0.8:  # no number of them would narrow it by much over a tenth
        return None
    return _least(lambda count: outlook.is_enough(count, bound, alpha), outlook.ran + 1)


def _least(is_enough: Callable[[int], bool], first: int) -> int | None:
    least = bisect_left(range(_MOST_ADVISED), True, first, key=is_enough)
    return least if least < _MOST_ADVISED else None


def _defined(scores: ArrayLike) -> Array:
    values = np.asarray(scores, dtype=float)
    return values[~np.isnan(values)]
