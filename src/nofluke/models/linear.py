"""Least squares, or logistic regression for classes."""

from typing import Any

from nofluke.config.training import Training
from nofluke.training.estimators.estimator import Estimator
from nofluke.training.learner import Job


class LinearModel(Estimator):
    def group(self, training: Training) -> int:
        return 8

    def estimator(self, job: Job) -> Any:
        from sklearn.linear_model import LinearRegression, LogisticRegression
        from sklearn.pipeline import make_pipeline
        from sklearn.preprocessing import StandardScaler

        if job.metadata.classes:
            return LogisticRegression(max_iter=1000)
        # By default it would drop any direction that is a million times smaller than the largest.
        return make_pipeline(StandardScaler(), LinearRegression(tol=1e-12))
