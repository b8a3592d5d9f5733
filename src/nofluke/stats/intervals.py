"""Intervals on arrays of scores, and the verdict that one interval gives."""

from bisect import bisect_left
from math import ceil, comb, log1p, log2, sqrt
from typing import Literal

import numpy as np
import scipy  # which loads `special` on first use
from numpy.typing import ArrayLike
from pydantic import BaseModel

from nofluke.data.rows import Array
from nofluke.errors import UserError
from nofluke.stats.sampling import INDEPENDENT, Dependence, SamplingError

ALPHA = 0.05
_POWER = 0.83  # of a t interval in the run that is advised, which leaves 80% once skew is allowed for
_MOST_ADVISED = 1_000_000
_ROUNDING = 1e-3  # differences that vary by less than this share of themselves are equal

Verdict = Literal["better", "worse", "equivalent", "inconclusive", "no_verdict"]


class Scale(BaseModel, frozen=True):
    """How two scores of a metric are compared."""

    higher_is_better: bool
    ratio: bool
    floor: float = 1e-12

    def transform(self, scores: Array) -> Array:
        if self.ratio and (scores < 0).any():
            raise UserError(f"a score of {np.nanmin(scores):g} has no ratio: compare on the `difference` scale")
        return np.log(np.maximum(scores, self.floor)) if self.ratio else scores

    def bound(self, margin: float) -> float:
        """The margin, in the units of an effect."""
        return log1p(margin) if self.ratio else margin

    def in_units_of(self, scores: ArrayLike) -> "Scale":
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

    def within(self, least: float, most: float) -> "Estimate":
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
    censored: bool = False  # whether it is left open because some replicates never reached a goal

    @property
    def gains(self) -> tuple[float, float]:
        """The least and the most that the variant may be better by."""
        if self.low is None or self.high is None:
            return -np.inf, np.inf
        return (self.low, self.high) if self.scale.higher_is_better else (-self.high, -self.low)

    @property
    def no_worse(self) -> bool:
        return self.gains[0] >= -self.scale.bound(self.margin)


def estimate(scores: ArrayLike, dependence: Dependence = INDEPENDENT) -> Estimate:
    """The mean and its 95% interval. A score is NaN where the metric is undefined on those rows."""
    values = _defined(scores)
    if len(values) < 2:
        return Estimate(mean=values[0] if len(values) else None)
    low, high = SamplingError.of(values, dependence).interval(values.mean(), ALPHA)
    return Estimate(mean=values.mean(), low=low, high=high)


def compare(
    scores: ArrayLike,
    against: ArrayLike,
    scale: Scale,
    margin: float = 0.0,
    family: int = 1,
    dependence: Dependence = INDEPENDENT,
    paired: bool = True,
) -> Effect:
    """One interval, Bonferroni-corrected for a `family` of comparisons: paired, or else Welch's."""
    ours, theirs = (scale.transform(np.asarray(each, dtype=float)) for each in (scores, against))
    samples = [_defined(ours - theirs)] if paired else [_defined(ours), -_defined(theirs)]
    count = min(map(len, samples))
    effect = float(sum(sample.mean() for sample in samples)) if count else None
    found = Effect(effect=effect, scale=scale, margin=margin, replicates=count)
    if effect is None or count < 2:
        return found

    alpha, bound, spread = ALPHA / family, scale.bound(margin), float(sum(map(np.ptp, samples)))
    errors = [SamplingError.of(sample, dependence) for sample in samples]
    if spread > _ROUNDING * abs(effect) and any(each.variance for each in errors):
        error = SamplingError.of_sum(errors)
        (found.low, found.high), p_value = error.interval(effect, alpha), error.p_value(effect)
        needed = _needed(effect, error, bound, alpha, dependence, count)
    else:
        # With no spread to measure, all that counts is the chance of every sign, or every rank, agreeing.
        chance = 2 * 0.5**count if paired else 2 / comb(sum(map(len, samples)), count)
        if chance < alpha:
            found.low, found.high = sum(map(np.min, samples)), sum(map(np.max, samples))
        p_value, needed = chance if effect else 1.0, ceil(log2(2 / alpha))
    found.p_adjusted, found.verdict = min(1.0, family * p_value), _verdict(found)
    found.won = float(np.sign(samples[0] * scale.sign).mean() + 1) / 2 if paired else None
    found.needed = needed if found.verdict == "inconclusive" else None
    return found


def rarest_failure_seen(replicates: int) -> float:
    """The rate below which a failure has more than a 5% chance of showing in no replicate."""
    return 1 - ALPHA ** (1 / replicates)


def _verdict(effect: Effect) -> Verdict:
    (least, most), bound = effect.gains, effect.scale.bound(effect.margin)
    if -bound <= least and most <= bound:
        return "equivalent"
    return "better" if least > 0 else "worse" if most < 0 else "inconclusive"


def _needed(
    effect: float, error: SamplingError, bound: float, alpha: float, dependence: Dependence, ran: int
) -> int | None:
    """Replicates that would probably tell this effect from zero, or place it within the margin."""
    if dependence.serial:  # more origins only cut the same span of time finer
        return None
    variance = error.variance / (1 / ran + dependence.overlap)

    def is_enough(count: int) -> bool:
        standard_error = sqrt(variance * (1 / count + dependence.overlap))
        reach = scipy.special.stdtrit(count - 1, 1 - alpha / 2) * standard_error
        # A mean between these two sizes, of either sign, would leave it open.
        sizes = np.array([min(max(bound - reach, 0), reach), reach])
        ends = (np.array([sizes, -sizes]) - effect) / standard_error
        unsettled = np.ptp(scipy.special.stdtr(count - 1, ends), axis=1).sum()
        return bool(1 - unsettled >= _POWER)

    needed = bisect_left(range(_MOST_ADVISED), True, ran + 1, key=is_enough)
    return needed if needed < _MOST_ADVISED else None


def _defined(scores: ArrayLike) -> Array:
    values = np.asarray(scores, dtype=float)
    return values[~np.isnan(values)]
