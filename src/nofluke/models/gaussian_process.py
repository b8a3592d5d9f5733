"""A Gaussian process with a squared-exponential kernel and noise, both fitted to the training rows."""

import warnings
from typing import Any

from nofluke.config.training import Training
from nofluke.errors import UserError
from nofluke.training.estimators.estimator import Estimator
from nofluke.training.learner import Fitted, Job

_MOST_ROWS = 10_000


class GaussianProcess(Estimator):
    def group(self, training: Training) -> int:
        return 8

    def check(self, training: Training, classes: bool) -> None:
        if classes:
            raise UserError("gaussian_process predicts numbers, not classes")

    def fit(self, job: Job) -> Fitted:
        if len(job.train[0]) > _MOST_ROWS:
            raise UserError(f"gaussian_process takes at most {_MOST_ROWS:,} training rows")
        with warnings.catch_warnings():
            # On rows without noise, the fitted noise rightly ends at its lower bound.
            warnings.filterwarnings("ignore", message="The optimal value found|lbfgs failed")
            return super().fit(job)

    def estimator(self, job: Job) -> Any:
        from sklearn.gaussian_process import GaussianProcessRegressor
        from sklearn.gaussian_process.kernels import RBF, ConstantKernel, WhiteKernel

        return GaussianProcessRegressor(ConstantKernel() * RBF() + WhiteKernel(1e-2), normalize_y=True)
