"""A user's scikit-learn estimator or pipeline."""

from typing import Any

from nofluke.models.user_defined import UserDefined
from nofluke.training.estimator import Estimator
from nofluke.training.learner import Job


class UserEstimator(UserDefined, Estimator):
    def estimator(self, job: Job) -> Any:
        return self.build(job)
