"""t intervals on arrays of scores, and the verdict that one interval gives."""

from dataclasses import dataclass
from math import ceil, log1p, sqrt
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike
from pydantic import BaseModel
from scipy.special import ndtri, stdtr, stdtrit

from nofluke.data.rows import Array
from nofluke.errors import UserError

ALPHA = 0.05
POWER = 0.8  # of the confirming run that is advised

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

    @property
    def sign(self) -> int:
        """What turns an effect into a gain."""
        return 1 if self.higher_is_better else -1


class Estimate(BaseModel):
    mean: float | None
    low: float | None = None
    high: float | None = None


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

    @property
    def gains(self) -> tuple[float, float]:
        """The least and the most that the variant may be better by."""
        if self.low is None or self.high is None:
            return -np.inf, np.inf
        return (self.low, self.high) if self.scale.higher_is_better else (-self.high, -self.low)

    @property
    def no_worse(self) -> bool:
        return self.gains[0] >= -self.scale.bound(self.margin)


def overlap_of(test_share: float) -> float:
    """Nadeau and Bengio's term for splits of one table: test rows over training rows."""
    return test_share / (1 - test_share)


def estimate(scores: ArrayLike, overlap: float = 0.0) -> Estimate:
    """The mean and its 95% interval. A score is NaN where the metric is undefined on those rows."""
    values = _defined(scores)
    if len(values) < 2:
        return Estimate(mean=values[0] if len(values) else None)
    spread = _Spread.of(values, overlap)
    half_width = spread.half_width(ALPHA)
    return Estimate(mean=values.mean(), low=values.mean() - half_width, high=values.mean() + half_width)


def compare(
    scores: ArrayLike,
    against: ArrayLike,
    scale: Scale,
    margin: float = 0.0,
    family: int = 1,
    overlap: float = 0.0,
    paired: bool = True,
) -> Effect:
    """A t interval, Bonferroni-corrected for a `family` of comparisons: paired, or else Welch's."""
    ours, theirs = (scale.transform(np.asarray(each, dtype=float)) for each in (scores, against))
    samples = [_defined(ours - theirs)] if paired else [_defined(ours), -_defined(theirs)]
    count = min(map(len, samples))
    effect = float(sum(sample.mean() for sample in samples)) if count else None
    if effect is None or count < 2:
        return Effect(effect=effect, scale=scale, margin=margin, replicates=count)

    spread = _Spread.pooled([_Spread.of(sample, overlap) for sample in samples])
    alpha, bound = ALPHA / family, scale.bound(margin)
    low, high = effect - spread.half_width(alpha), effect + spread.half_width(alpha)
    verdict: Verdict = "inconclusive"
    if -bound <= low and high <= bound:
        verdict = "equivalent"
    elif low > 0 or high < 0:
        verdict = "better" if effect * scale.sign > 0 else "worse"
    variance = sum(float(sample.var(ddof=1)) for sample in samples)
    return Effect(
        effect=effect,
        low=low,
        high=high,
        p_adjusted=min(1.0, family * spread.p_value(effect)),
        verdict=verdict,
        scale=scale,
        margin=margin,
        replicates=count,
        won=(np.sign(samples[0] * scale.sign).mean() + 1) / 2 if paired else None,
        needed=_needed(effect, variance, bound, alpha, overlap, count) if verdict == "inconclusive" else None,
    )


@dataclass(frozen=True)
class _Spread:
    """The variance of a mean, and its degrees of freedom."""

    variance: float
    freedom: float

    @classmethod
    def of(cls, values: Array, overlap: float) -> "_Spread":
        variance = float(values.var(ddof=1)) if np.ptp(values) else 0.0
        return cls(variance * (1 / len(values) + overlap), len(values) - 1)

    @classmethod
    def pooled(cls, parts: list["_Spread"]) -> "_Spread":
        """Welch and Satterthwaite's, which for one part is that part."""
        total = sum(part.variance for part in parts)
        return cls(total, 1 / sum((part.variance / total) ** 2 / part.freedom for part in parts) if total else 1)

    def half_width(self, alpha: float) -> float:
        return float(stdtrit(self.freedom, 1 - alpha / 2)) * sqrt(self.variance)

    def p_value(self, effect: float) -> float:
        if not self.variance:
            return 0.0 if effect else 1.0
        return float(2 * stdtr(self.freedom, -abs(effect) / sqrt(self.variance)))


def _needed(effect: float, variance: float, bound: float, alpha: float, overlap: float, ran: int) -> int | None:
    """Replicates to tell this effect from zero or to place it within the margin, whichever takes fewer."""
    gap = max(abs(effect), bound - abs(effect))
    quantile = ndtri(1 - alpha / 2)
    room = (gap / (quantile + ndtri(POWER))) ** 2 / variance - overlap
    # The second term is Guenther's allowance for using t in place of z.
    return max(ran + 1, ceil(1 / room + quantile**2 / 2)) if room > 1e-6 else None


def _defined(scores: ArrayLike) -> Array:
    values = np.asarray(scores, dtype=float)
    return values[~np.isnan(values)]
