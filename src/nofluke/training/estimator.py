"""The learner behind every scikit-learn estimator."""

from abc import abstractmethod
from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np

from nofluke.data.rows import Array, Rows
from nofluke.data.seeds import Seeds, seed_libraries
from nofluke.errors import UserError
from nofluke.training.learner import Fitted, Job, Learner


class Estimator(Learner):
    @abstractmethod
    def estimator(self, job: Job) -> Any:
        """A fresh one, unfitted."""

    def fit(self, job: Job) -> Fitted:
        if not job.train[0].scored(bool(job.metadata.classes)).all() or (job.metadata.classes and job.output_shape[1:]):
            raise UserError("a scikit-learn estimator needs one class, or a fixed set of numbers, for each row")
        fitted = []
        for rows, seeds in zip(job.train, job.seeds, strict=True):
            estimator, targets = self._seeded(job, seeds), _flat(rows.targets)
            estimator.fit(_flat(rows.inputs).astype(np.float64), targets[:, 0] if targets.shape[1] == 1 else targets)
            fitted.append(estimator)
            job.progress(len(fitted) / len(job.seeds))

        def predict(rows: Sequence[Rows]) -> list[Array]:
            return [_predict(job, *each) for each in zip(fitted, rows, strict=True)]

        return Fitted(predict, lambda: fitted[0])

    def _seeded(self, job: Job, seeds: Seeds) -> Any:
        """Every `random_state` left open, nested ones too, comes from the replicate's stream."""
        seed = seeds.integer("weights")
        seed_libraries(seed)
        estimator = self.estimator(job)
        if hasattr(estimator, "get_params"):
            given = estimator.get_params()
            estimator.set_params(**{key: seed for key in given if key.endswith("random_state") and given[key] is None})
        return estimator


def _flat(values: Array) -> Array:
    return values.reshape(len(values), prod(values.shape[1:]))


def _predict(job: Job, estimator: Any, rows: Rows) -> Array:
    inputs = _flat(rows.inputs).astype(np.float64)
    finite = np.isfinite(inputs).all(axis=1)  # a rollout may have blown up
    inputs[~finite] = 0
    if not job.metadata.classes:
        predicted = np.array(estimator.predict(inputs), dtype=np.float64).reshape(-1, *job.output_shape)
        predicted[~finite] = np.nan
        return predicted
    if not hasattr(estimator, "predict_proba"):
        chosen = np.asarray(estimator.predict(inputs))[:, None] == np.arange(job.metadata.classes)
        if not chosen.any(axis=1).all():
            raise UserError(f"{type(estimator).__name__} predicts numbers, but this study's targets are classes")
        return chosen.astype(np.float32)
    probabilities = np.zeros((len(rows), job.metadata.classes))
    probabilities[:, estimator.classes_] = estimator.predict_proba(inputs)  # a rare class may be absent
    return probabilities
