"""How far a mean of replicates may be from the truth: its intervals and p-values."""

from dataclasses import dataclass
from math import cbrt, sqrt
from typing import NamedTuple

import numpy as np
import scipy  # which loads `special` on first use

from nofluke.data.rows import Array

_BLOCKS = 5  # of neighbouring rolling origins


class Dependence(NamedTuple):
    """What replicates have in common, which makes their mean less sure than their spread suggests."""

    overlap: float = 0.0  # Nadeau and Bengio's term for splits of one table: test rows over training rows
    serial: bool = False  # whether they follow each other in time

    @classmethod
    def of_splits(cls, test_share: float, serial: bool = False) -> Dependence:
        return cls(test_share / (1 - test_share), serial)


INDEPENDENT = Dependence()


@dataclass(frozen=True)
class SamplingError:
    """Of a mean, or of a sum of independent means."""

    variance: float
    third_moment: float
    freedom: float

    @classmethod
    def of(cls, values: Array, dependence: Dependence) -> SamplingError:
        if dependence.serial and len(values) > _BLOCKS:  # neighbours are alike, but long stretches hardly so
            values = np.array([block.mean() for block in np.array_split(values, _BLOCKS)])
        count, deviations = len(values), (values - values.mean()) * bool(np.ptp(values))
        variance = float((deviations**2).sum()) / (count - 1) * (1 / count + dependence.overlap)
        return cls(variance, float((deviations**3).mean()) / count**2, count - 1)

    @classmethod
    def of_sum(cls, parts: list[SamplingError]) -> SamplingError:
        """With Welch and Satterthwaite's degrees of freedom."""
        if len(parts) == 1:
            return parts[0]
        total = sum(part.variance for part in parts)
        freedom = 1 / sum((part.variance / total) ** 2 / part.freedom for part in parts)
        return cls(total, sum(part.third_moment for part in parts), freedom)

    def interval(self, mean: float, alpha: float) -> tuple[float, float]:
        """The smallest that holds both the t interval and Hall's (1992), which allows for skew."""
        quantile, error = float(scipy.special.stdtrit(self.freedom, 1 - alpha / 2)), sqrt(self.variance)
        below, above = max(quantile, self._skewed(quantile)), min(-quantile, self._skewed(-quantile))
        return mean - below * error, mean - above * error

    def p_value(self, mean: float) -> float:
        """The least `alpha` at which the interval leaves out zero."""
        t = mean / sqrt(self.variance)
        evidence = min(abs(t), max(0.0, np.sign(t) * self._symmetric(t)))
        return float(2 * scipy.special.stdtr(self.freedom, -evidence))

    @property
    def _skewness(self) -> float:
        return self.third_moment / self.variance / sqrt(self.variance) if self.variance else 0.0

    def _symmetric(self, t: float) -> float:
        """Hall's transformation, which takes the skew out of a t statistic."""
        bend = self._skewness * t / 3
        return t * (1 + bend + bend * bend / 3) + self._skewness / 6

    def _skewed(self, symmetric: float) -> float:
        """Its inverse, in a form that also holds with no skew."""
        shifted = symmetric - self._skewness / 6
        root = cbrt(1 + self._skewness * shifted)
        return 3 * shifted / (root * root + root + 1)
