"""One trained replicate, built again from its stored weights and checked against its stored predictions."""

import warnings
from collections.abc import Iterator
from contextlib import suppress
from copy import deepcopy
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from nofluke.compiler.group import Group
from nofluke.config.imports import user_code
from nofluke.data.probabilities import Summary, of_target, slices
from nofluke.data.rows import Array, Rows, attach
from nofluke.data.task import sample_with_rows
from nofluke.engine.datasets import Dataset
from nofluke.engine.origins import ModelCopy
from nofluke.engine.plan.catalog import build_task
from nofluke.engine.preprocessed import PreprocessedModel
from nofluke.engine.runs import Run
from nofluke.environment import one_thread
from nofluke.errors import UserError
from nofluke.stats.results import VariantResult
from nofluke.training.learner import Fitted, Weights

_SAMPLED_ROWS = 128


class _Tolerance(NamedTuple):
    error: float  # as a share of the predictions' standard deviation
    share: float  # of the predictions, that must be within it

    def allows(self, found: Array, stored: Array) -> bool:
        if not np.isfinite(spread := stored.std()):  # it diverged
            return True
        return bool(np.isclose(found, stored, 1e-4, 1e-6 + spread * self.error).mean() >= self.share)


_TIGHT = _Tolerance(1e-3, 0.999)  # for another processor's rounding
_LOOSE = _Tolerance(1e-2, 0.9)  # for a GPU's or bfloat16's, and for rounding that a new training has magnified


class _Scored(NamedTuple):
    """The stored predictions that a model is checked against."""

    name: str  # of their set of rows
    values: Array
    is_summary: bool  # whether they are only the probabilities of the true classes


def _distance(first: Array, second: Array) -> float:
    return float(np.linalg.norm(first - second))


class TrainedReplicate:
    def __init__(self, run: Run, data: Dataset, trial: int, replicate: int, before_refit: bool = False) -> None:
        """`before_refit` gives the model that the validation rows judged. It is not stored, so it is trained again."""
        spec = run.about.spec
        settings, metadata, splits = spec.trials[trial], data.metadata, attach(data.splits(replicate), data.table)
        self._stored, self._before_refit = partial(run.arrays, trial, replicate), before_refit
        self._label = f"replicate {replicate} of {spec.label}"
        with user_code(f"loading {spec.label}"):
            if settings.data_config:  # which a sweep has changed
                task = build_task(settings.data_config)
                splits = sample_with_rows(task, spec.seed, replicate, spec.replicates)
                metadata = task.metadata()
            held = settings.hold_out if before_refit else settings.final_hold_out
            stored = [] if before_refit else [self._stored("preparation")]
            self._model = PreprocessedModel(spec, settings, metadata, {replicate: splits}, held, stored)
        self.metadata, self._example = metadata, splits["train"]

    @classmethod
    def of(cls, run: Run, data: Dataset, result: VariantResult, replicate: int) -> TrainedReplicate:
        """Load and check a replicate, with the trial that stands for it in the results."""
        if not 0 <= replicate < run.about.spec.replicates:
            raise UserError(f"there is no replicate {replicate}: they run from 0 to {run.about.spec.replicates - 1}")
        trained = cls(run, data, result.trial(replicate), replicate)
        trained.fitted  # noqa: B018
        return trained

    @cached_property
    def fitted(self) -> Fitted:
        """The model, which has been seen to give its stored predictions."""
        with user_code(f"loading {self._label}"), one_thread(), np.errstate(all="ignore"):
            if self._before_refit:
                fitted = self._model.fit()
                self._weights = fitted.weights[0] if fitted.weights else {}
                return fitted
            if self._model.learner.can_restore(self._weights):
                if restored := self._restored():
                    return restored
                warnings.warn(
                    f"The stored weights of {self._label} do not give its scored predictions, so it is trained again.",
                    stacklevel=1,
                )
                # The group puts back any global that training changes, since other replicates would share it.
                (fitted,) = Group(self._model.learner.code()).run([self._model.fit])
            else:
                fitted = self._model.fit()
            if not _LOOSE.allows(self._predict_all(fitted), self._scored.values):
                raise UserError(
                    f"{self._label} no longer predicts what it did when it was scored. Something that its code uses "
                    "has been redefined since, or it keeps what it learns outside the model, as in a global, "
                    "or it draws random numbers that its seed does not settle."
                )
            self._weights = {}
            return fitted

    def predict(self, inputs: Any, mask: Array | None = None) -> Array:
        """Predict for new inputs. A table's have been typed as its training rows were."""
        train, shape = self._example, self._example.targets.shape[1:]
        inputs = self._as_in_training(inputs)
        if not self.metadata.columns and shape[:1] == train.inputs.shape[1:2]:
            shape = (inputs.shape[1], *shape[1:])  # a target at each position, whatever the length
        rows = Rows.of(inputs, np.zeros((len(inputs), *shape), train.targets.dtype), mask)
        return self._model.predict(self.fitted.predict, [rows])[0]

    def prepare(self, inputs: Any) -> Array:
        return self._model.preprocessing[0].inputs(self._as_in_training(inputs))

    def rows(self, name: str) -> Rows:
        return self._model.splits[0][name]

    def model_copy(self) -> ModelCopy:
        """Copy the model, from its weights where those give it, since a Keras model may not survive `deepcopy`."""
        fitted = self.fitted
        if self._weights and self._model.learner.can_restore(self._weights):
            return ModelCopy(self._model.restore([self._weights]).model(), self._model)
        return ModelCopy(deepcopy(fitted.model()), self._model)

    def probabilities(self, name: str) -> Iterator[Array]:
        """Yield the class probabilities of one of its own sets, for some rows at a time."""
        with one_thread():
            yield from self._model.probabilities(self.fitted.predict, name)

    @cached_property
    def _weights(self) -> Weights:
        """The weights that give this model, or none if it had to be trained again."""
        return self._stored("weights")

    def _restored(self) -> Fitted | None:
        """Build the model from its weights, unless it then fails or predicts something else."""
        training, stored = self._model.job.training, self._scored.values
        tolerance = _LOOSE if training.device == "cuda" or training.precision == "bfloat16" else _TIGHT
        fitted = self._model.restore([self._weights])
        with suppress(Exception):  # an attribute that training made may be missing
            chosen, sample = self._predict_sample(fitted)
            if tolerance.allows(sample, stored[chosen]):
                return fitted
            # A model that draws random numbers, or looks across its batch, repeats itself only on the same rows.
            # On another device or release it may not even then, and is held to its own variation.
            whole = self._predict_all(self._model.restore([self._weights]))
            is_within_noise = _distance(whole[chosen], stored[chosen]) < 2 * _distance(whole[chosen], sample)
            if tolerance.allows(whole, stored) or is_within_noise:
                return self._model.restore([self._weights])
        return None

    @cached_property
    def _scored(self) -> _Scored:
        name = "train" if "test" in self.metadata.rollouts else "test"  # a rollout would magnify rounding
        if name in (summaries := self._stored("summaries")):
            return _Scored(name, summaries[name][..., 1], is_summary=True)
        return _Scored(name, self._stored("predictions")[name], is_summary=False)

    def _predict_sample(self, fitted: Fitted) -> tuple[Array, Array]:
        """Return the numbers of some scored rows, from the last to the first, and the predictions for them."""
        rows, is_summary = self.rows(self._scored.name), self._scored.is_summary
        most = slices(rows.targets, self.metadata.classes)[0].stop if is_summary else len(rows)
        chosen = np.linspace(len(rows) - 1, 0, min(_SAMPLED_ROWS, len(rows), most)).astype(int)
        (found,) = self._model.predict(fitted.predict, [rows.take(chosen)])
        return chosen, of_target(found, rows.targets[chosen]) if is_summary else found

    def _predict_all(self, fitted: Fitted) -> Array:
        names, name = list(self._model.splits[0]), self._scored.name
        if not self._model.learner.takes_raw_rows:  # in the order of their scoring, which a model may remember
            names = names[: names.index(name) + 1]
        (found,) = self._model.predict_sets(fitted.predict, names)[name]
        return found.values[..., 1] if isinstance(found, Summary) else found

    def _as_in_training(self, inputs: Any) -> Any:
        if self.metadata.columns:
            return inputs
        inputs = np.asarray(inputs)
        inputs, example = inputs[:, None] if inputs.ndim == 1 else inputs, self._example.inputs
        # A sequence may have any length, but a single number must not be broadcast over a row's features.
        if inputs.ndim < example.ndim or (inputs.shape[-1] == 1 < example.shape[-1] and not self.metadata.vocabulary):
            wanted = ", ".join(["rows", *map(str, example.shape[1:])])
            raise UserError(f"the inputs have the shape {list(inputs.shape)}, but the model was trained on [{wanted}]")
        return inputs
