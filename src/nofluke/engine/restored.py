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
from nofluke.data.probabilities import Summary, slices, summarise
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

    def allows(self, found: Array, stored: Array, is_summary: bool) -> bool:
        if is_summary:  # the likeliest class may change with a tie, and its number is no quantity
            found, stored = found[..., 1], stored[..., 1]
        if not np.isfinite(spread := stored.std()):  # it diverged
            return True
        return bool(np.isclose(found, stored, 1e-4, 1e-6 + spread * self.error).mean() >= self.share)


_TIGHT = _Tolerance(1e-3, 0.999)  # for another processor's rounding
_LOOSE = _Tolerance(1e-2, 0.9)  # for a GPU's or bfloat16's, and for rounding that a new training has magnified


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
                    stacklevel=2,
                )
                # The group puts back any global that training changes, since other replicates would share it.
                (fitted,) = Group(self._model.learner.code()).run([self._model.fit])
            else:
                fitted = self._model.fit()
            if not self._predicts_as_scored(fitted, _LOOSE):
                raise UserError(
                    f"{self._label} no longer predicts what it did when it was scored. Something that its code uses "
                    "has been redefined since, or it keeps what it learns outside the model, as in a global, "
                    "or it draws random numbers that its seed does not settle."
                )
            self._weights = {}
            return fitted

    def predict(self, inputs: Any, mask: Array | None = None) -> Array:
        """A table's rows have been typed as its training rows were."""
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
        """For one of its own sets of rows, some rows at a time."""
        with one_thread():
            yield from self._model.probabilities(self.fitted.predict, name)

    @cached_property
    def _weights(self) -> Weights:
        """Those that give this model, or none if it had to be trained again."""
        return self._stored("weights")

    def _restored(self) -> Fitted | None:
        """Build the model from its weights, unless it then fails or predicts something else."""
        training = self._model.job.training
        tolerance = _LOOSE if training.device == "cuda" or training.precision == "bfloat16" else _TIGHT
        # A model that draws random numbers, or looks across its batch, repeats itself only on the same rows.
        for check in (self._predicts_sample_as_scored, self._predicts_as_scored):
            fitted = self._model.restore([self._weights])
            with suppress(Exception):  # an attribute that training made may be missing
                if check(fitted, tolerance):
                    return fitted
        return None

    @cached_property
    def _scored(self) -> tuple[str, Array, bool]:
        """The set that is checked, its stored predictions, and whether those are summaries."""
        name = "train" if "test" in self.metadata.rollouts else "test"  # a rollout would magnify rounding
        if name in (summaries := self._stored("summaries")):
            return name, summaries[name], True
        return name, self._stored("predictions")[name], False

    def _predicts_sample_as_scored(self, fitted: Fitted, tolerance: _Tolerance) -> bool:
        name, stored, is_summary = self._scored
        count = min(len(stored), _SAMPLED_ROWS)
        if is_summary:
            count = min(count, slices(self.rows(name).targets, self.metadata.classes)[0].stop)
        chosen = np.linspace(0, len(stored) - 1, count).astype(int)
        rows = self.rows(name).take(chosen)
        (found,) = self._model.predict(fitted.predict, [rows])
        return tolerance.allows(summarise(found, rows.targets) if is_summary else found, stored[chosen], is_summary)

    def _predicts_as_scored(self, fitted: Fitted, tolerance: _Tolerance) -> bool:
        name, stored, is_summary = self._scored
        names = list(self._model.splits[0])  # in the order of their scoring, which a model with a memory can tell
        names = names if self._model.learner.takes_raw_rows else names[: names.index(name) + 1]
        (found,) = self._model.predict_sets(fitted.predict, names)[name]
        return tolerance.allows(found.values if isinstance(found, Summary) else found, stored, is_summary)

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
