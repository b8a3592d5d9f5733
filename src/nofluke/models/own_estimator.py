"""A user's scikit-learn estimator or pipeline."""

from typing import Any

from nofluke.models.own import Own
from nofluke.training.estimator import Estimator
from nofluke.training.learner import Job


class OwnEstimator(Own, Estimator):
    def estimator(self, job: Job) -> Any:
        return self.build(job)
