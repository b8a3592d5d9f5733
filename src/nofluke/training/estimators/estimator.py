"""The learner behind every scikit-learn estimator."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from math import prod
from typing import Any

import numpy as np
import scipy  # which loads `special` on first use

from nofluke.data.rows import Array, Rows
from nofluke.data.seeds import Seeds, seed_libraries
from nofluke.errors import UserError
from nofluke.training.learner import Fitted, Job, Learner, Weights

_VALUES_AT_ONCE = 2**18  # which stay in the cache while a hundred trees pass over them


class Estimator(Learner):
    @abstractmethod
    def estimator(self, job: Job) -> Any:
        """A fresh one, unfitted."""

    def weights_of(self, estimator: Any) -> Weights:
        """With none, it is fitted again when it is loaded."""
        return {}

    def fit(self, job: Job) -> Fitted:
        if not job.train[0].scored(bool(job.metadata.classes)).all() or (job.metadata.classes and job.output_shape[1:]):
            raise UserError("a scikit-learn estimator needs one class, or a fixed set of numbers, for each row")
        fitted = []
        for rows, seeds in zip(job.train, job.seeds, strict=True):
            estimator, targets = self._seeded(job, seeds), _flat(rows.targets)
            estimator.fit(
                _flat(rows.inputs).astype(np.float64, order="C"), targets[:, 0] if targets.shape[1] == 1 else targets
            )
            fitted.append(estimator)
            job.progress(len(fitted) / len(job.seeds))
        return replace(self.fitted(job, fitted), weights=list(map(self.weights_of, fitted)))

    def fitted(self, job: Job, estimators: list[Any]) -> Fitted:
        def predict(rows: Sequence[Rows]) -> list[Array]:
            return [
                np.concatenate([_predict(job, estimator, train, own.take(part)) for part in _parts(own)])
                for estimator, train, own in zip(estimators, job.train, rows, strict=True)
            ]

        return Fitted(predict, lambda: estimators[0])

    def model_inputs(self, job: Job, rows: Rows, model: Any) -> Array:
        return _flat(rows.inputs).astype(np.float64, order="C")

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


def _parts(rows: Rows) -> list[slice]:
    size = max(2048, _VALUES_AT_ONCE // prod(rows.inputs.shape[1:]))
    return [slice(start, start + size) for start in range(0, len(rows), size)]


def _predict(job: Job, estimator: Any, train: Rows, rows: Rows) -> Array:
    inputs = _flat(rows.inputs).astype(np.float64, order="C")
    finite = np.isfinite(inputs).all(axis=1)  # a rollout may have blown up
    inputs[~finite] = 0
    if not job.metadata.classes:
        predicted = np.array(estimator.predict(inputs), dtype=np.float64).reshape(-1, *job.output_shape)
        predicted[~finite] = np.nan
        return predicted
    probabilities = np.zeros((len(rows), job.metadata.classes))  # a rare class may be absent from the training rows
    if hasattr(estimator, "predict_proba"):
        probabilities[:, estimator.classes_] = estimator.predict_proba(inputs)
        return probabilities
    chosen = np.asarray(estimator.predict(inputs))[:, None] == np.arange(job.metadata.classes)
    if not chosen.any(axis=1).all():
        raise UserError(f"{type(estimator).__name__} predicts numbers, but this study's targets are classes")
    if not hasattr(estimator, "decision_function") or not hasattr(estimator, "classes_"):
        return chosen.astype(np.float32)
    probabilities[:, estimator.classes_] = _ranked(estimator, train, inputs, chosen[:, estimator.classes_])
    return probabilities


def _ranked(estimator: Any, train: Rows, inputs: Array, chosen: Array) -> Array:
    """A softmax of the decision function, in which the class that the estimator chose is the likeliest."""
    spread = np.std(estimator.decision_function(_flat(train.inputs[:1000]).astype(np.float64))) or 1
    scores = estimator.decision_function(inputs) / spread  # so that no two round to the same probability
    scores = np.stack([np.zeros_like(scores), scores], axis=1) if scores.ndim == 1 else scores
    if scores.shape != chosen.shape:  # it scores pairs of classes
        return chosen
    overruled = chosen & (scores.argmax(axis=1) != chosen.argmax(axis=1))[:, None]  # as when votes tie
    return scipy.special.softmax(np.where(overruled, scores.max(axis=1, keepdims=True) + 1e-9, scores), axis=1)
