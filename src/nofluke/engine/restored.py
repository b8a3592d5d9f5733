"""One trained replicate, built again from its stored weights."""

from collections.abc import Iterator
from copy import deepcopy
from functools import partial
from typing import Any

import numpy as np

from nofluke.config.imports import user_code
from nofluke.data.probabilities import Summary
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


class TrainedReplicate:
    def __init__(self, run: Run, data: Dataset, trial: int, replicate: int, before_refit: bool = False) -> None:
        """`before_refit` gives the model that the validation rows judged. It is not stored, so it is trained again."""
        spec = run.about.spec
        recipe, metadata, splits = spec.trials[trial], data.metadata, attach(data.splits(replicate), data.table)
        with user_code(f"loading {spec.label}"):
            if recipe.data_config:  # which a sweep has changed
                task = build_task(recipe.data_config)
                splits = sample_with_rows(task, spec.seed, replicate, spec.replicates)
                metadata = task.metadata()
            held = recipe.hold_out if before_refit else recipe.final_hold_out
            stored = [] if before_refit else [run.arrays(trial, replicate, "preparation")]
            self._model = PreprocessedModel(spec, recipe, metadata, {replicate: splits}, held, stored)
            if before_refit:
                self.fitted = self._model.fit()
                self._weights = self.fitted.weights[0] if self.fitted.weights else {}
            else:
                self._weights = run.arrays(trial, replicate, "weights")
                self.fitted = self._model.restore([self._weights])
        self.metadata, self._example = metadata, splits["train"]
        self._stored = partial(run.arrays, trial, replicate)

    @classmethod
    def of(cls, run: Run, data: Dataset, result: VariantResult, replicate: int) -> TrainedReplicate:
        """With the trial that stands for that replicate in the results."""
        if not 0 <= replicate < run.about.spec.replicates:
            raise UserError(f"there is no replicate {replicate}: they run from 0 to {run.about.spec.replicates - 1}")
        return cls(run, data, result.trial(replicate), replicate)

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
        """From its weights where it has them, since a Keras model may not survive `deepcopy`."""
        if self._model.learner.can_restore(self._weights):
            return ModelCopy(self._model.restore([self._weights]).model(), self._model)
        return ModelCopy(deepcopy(self.fitted.model()), self._model)

    def probabilities(self, name: str) -> Iterator[Array]:
        """For one of its own sets of rows, some rows at a time."""
        with one_thread():
            yield from self._model.probabilities(self.fitted.predict, name)

    def predicts_as_scored(self) -> bool:
        """Up to rounding, which a rollout would magnify."""
        name = "train" if "test" in self.metadata.rollouts else "test"
        stored = (self._stored("predictions") | self._stored("summaries"))[name]
        together = list(self._model.splits[0]) if self._model.learner.takes_raw_rows else [name]
        with user_code("predicting"), one_thread(), np.errstate(all="ignore"):
            (found,) = self._model.predict_sets(self.fitted.predict, together)[name]
            values, spread = found.values if isinstance(found, Summary) else found, stored.std()
            return not np.isfinite(spread) or np.isclose(values, stored, 1e-4, 1e-6 + spread / 100).mean() > 0.9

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
