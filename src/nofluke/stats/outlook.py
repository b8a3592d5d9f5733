"""What more replicates would make of a comparison's interval."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import log2, sqrt

import numpy as np
import scipy  # which loads `special` on first use

from nofluke.stats.sampling import SamplingError

_POWER = 0.83  # of a t interval in the run that is advised, which leaves 80% once skew is allowed for
FUTURES = 200  # intervals that stand for all that a later look may give


@dataclass(frozen=True)
class Outlook:
    """An effect's error in its parts. That of the seeds shrinks with more replicates, and the others stay."""

    effect: float
    ran: int  # replicates
    of_one: float  # the variance of one replicate
    overlap: float = 0.0
    of_rows: SamplingError | None = None

    @property
    def has_spread(self) -> bool:
        """Without any, the sign test decides."""
        return bool(self.of_one or self.of_rows)

    @property
    def lasting_share(self) -> float:
        """Of its variance, the share that no number of replicates removes."""
        return 1 - self.of_one / self.ran / self._error(self.ran).variance if self.has_spread else 0.0

    def is_enough(self, replicates: int, bound: float, alpha: float) -> bool:
        """Whether that many would probably settle it, if the effect is as it seems."""
        if not self.has_spread:
            return replicates > log2(2 / alpha)
        error = self._error(replicates)
        return settles(self.effect, bound, alpha, error.variance, error.freedom)

    def intervals(self, replicates: int, alpha: float) -> Iterator[tuple[float, float]]:
        """Equally likely intervals once there are that many, given the replicates so far."""
        if not self.has_spread:
            is_decided = self.is_enough(replicates, 0.0, alpha)
            yield from [(self.effect, self.effect) if is_decided else (-np.inf, np.inf)] * FUTURES
            return
        error = self._error(replicates)
        reach = scipy.special.stdtrit(error.freedom, 1 - alpha / 2) * sqrt(error.variance)
        quantiles = scipy.special.stdtrit(self.ran - 1, (np.arange(FUTURES) + 0.5) / FUTURES)
        for mean in self.effect + quantiles * sqrt(self.of_one * (1 / self.ran - 1 / replicates)):
            yield float(mean - reach), float(mean + reach)

    def _error(self, replicates: int) -> SamplingError:
        of_seeds = SamplingError(self.of_one * (1 / replicates + self.overlap), 0.0, replicates - 1)
        return SamplingError.of_sum([of_seeds, *filter(None, [self.of_rows])])


def settles(effect: float, bound: float, alpha: float, variance: float, freedom: float) -> bool:
    """Whether a mean with that variance would probably tell this effect from zero, or place it within the margin."""
    standard_error = sqrt(variance)
    reach = float(scipy.special.stdtrit(freedom, 1 - alpha / 2)) * standard_error

    def chance_below(mean: float) -> float:
        return float(scipy.special.stdtr(freedom, (mean - effect) / standard_error))

    # A mean between these two sizes, of either sign, would leave it open.
    least, most = min(max(bound - reach, 0), reach), reach
    unsettled = chance_below(most) - chance_below(least) + chance_below(-least) - chance_below(-most)
    return 1 - unsettled >= _POWER
