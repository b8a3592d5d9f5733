"""A user's scikit-learn estimator or pipeline."""

from copy import deepcopy
from typing import Any

import numpy as np

from nofluke.models.fixed_seeds.source_lines import Seeding, lines_of, reachable, seeding_in
from nofluke.models.user_defined import UserDefined
from nofluke.training.estimators.estimator import Estimator
from nofluke.training.learner import Job


class UserEstimator(UserDefined, Estimator):
    def estimator(self, job: Job) -> Any:
        estimator = self.build(job)
        if hasattr(estimator, "get_params") and not self.same_start:
            _vary_seeds(estimator)
        return estimator

    def seeding(self, files: list[str]) -> Seeding:
        """Find seeding in the user's own classes only, since the seeds among an estimator's parameters are varied."""
        classes = [value for value in reachable(*self.code()) if isinstance(value, type)]
        return seeding_in(lines_of(reachable(*classes)), own_seed=r"\bself\.random_state\b")


def _vary_seeds(estimator: Any) -> None:
    """Add the same number, drawn for this replicate, to each of an estimator's fixed seeds."""
    given = {key: value for key, value in estimator.get_params().items() if key.endswith(("random_state", "seed"))}
    fixed = {key: value for key, value in given.items() if isinstance(value, int | np.integer | np.random.RandomState)}
    if fixed:
        offset = int(np.random.randint(2**31))
        estimator.set_params(**{key: (_as_number(seed) + offset) % 2**31 for key, seed in fixed.items()})


def _as_number(seed: int | np.integer | np.random.RandomState) -> int:
    return int(deepcopy(seed).randint(2**31) if isinstance(seed, np.random.RandomState) else seed)
