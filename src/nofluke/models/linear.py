"""Least squares, or logistic regression for classes."""

from typing import Any

from nofluke.config.recipe import Training
from nofluke.training.estimator import Estimator
from nofluke.training.learner import Job


class LinearModel(Estimator):
    def group(self, training: Training) -> int:
        return 8

    def estimator(self, job: Job) -> Any:
        from sklearn.linear_model import LinearRegression, LogisticRegression

        return LogisticRegression(max_iter=1000) if job.metadata.classes else LinearRegression()
