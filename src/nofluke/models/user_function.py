"""A user's whole training code, as one function: `fit_predict(train, test_inputs, seed, **options)`."""

from collections.abc import Sequence
from copy import deepcopy
from functools import partial
from typing import Any

import numpy as np

from nofluke.config.imports import accepted, load, option_names
from nofluke.data.rows import Array, Rows, TaskMetadata
from nofluke.data.seeds import Seeds, seed_libraries
from nofluke.errors import UserError
from nofluke.models.user_defined import UserDefined
from nofluke.training.learner import Fitted, Job


class UserFunction(UserDefined):
    takes_raw_rows = True

    def option_names(self) -> list[str]:
        return option_names(load(self.source), self.arguments, positional=3)

    def fit(self, job: Job) -> Fitted:
        def predict(rows: Sequence[Rows]) -> list[Array]:
            calls = zip(job.train, job.seeds, rows, strict=True)
            return [self._checked(self._call(job.metadata, *each), job.metadata, each[2]) for each in calls]

        def model() -> Any:
            return partial(self._predict_raw, job.metadata, job.train[0], job.seeds[0])

        return Fitted(predict, model)

    def _predict_raw(self, metadata: TaskMetadata, train: Rows, seeds: Seeds, inputs: Any) -> Any:
        return self._call(
            metadata,
            train,
            seeds,
            Rows.of(inputs if hasattr(inputs, "columns") else np.asarray(inputs), np.zeros(len(inputs))),
        )

    def _call(self, metadata: TaskMetadata, train: Rows, seeds: Seeds, rows: Rows) -> Any:
        function, seed = load(self.source), seeds.integer("weights")
        seed_libraries(seed)  # code that forgets to use its seed is still repeatable
        if train.table is not None and rows.table is not None:
            targets = np.array(metadata.labels)[train.targets] if metadata.classes else train.targets
            given = train.table.take(train.inputs).reset_index(drop=True).assign(**{metadata.target: targets})
            inputs = rows.table.take(rows.inputs).reset_index(drop=True)
        else:
            given, inputs = (train.inputs, train.targets), rows.inputs
        masks = accepted(function, train_mask=train.mask, test_mask=rows.mask)
        return function(deepcopy(given), deepcopy(inputs), seed, **masks | self.arguments)

    def _checked(self, returned: Any, metadata: TaskMetadata, rows: Rows) -> Array:
        """Numbers, or for classes either labels or a probability for each label in sorted order."""
        values = np.asarray(returned.detach().cpu() if hasattr(returned, "detach") else returned)
        shape = rows.targets.shape
        if metadata.classes and values.shape == (*shape, metadata.classes):
            if hasattr(returned, "columns") and set(returned.columns) == set(metadata.labels):
                values = returned[metadata.labels].to_numpy()
            if (values < 0).any() or (np.abs(values.sum(-1) - 1) > 1e-3).any():
                raise UserError(f"{self.source} returned scores that are not probabilities: apply a softmax")
            return values.astype(np.float64)
        if values.size != rows.targets.size or values.shape[:1] != shape[:1]:
            raise UserError(f"{self.source} returned shape {values.shape}, but the targets have shape {shape}")
        if not metadata.classes:
            return values.reshape(shape).astype(np.float64)
        chosen = values.reshape(*shape, 1).astype(object) == np.array(metadata.labels, dtype=object)
        if strays := values.reshape(shape)[~chosen.any(-1)].tolist():
            raise UserError(
                f"{self.source} returned {strays[0]!r}, which is none of the labels {metadata.labels[:20]}. "
                "Return labels, or a column of probabilities for each."
            )
        return chosen.astype(np.float32)
