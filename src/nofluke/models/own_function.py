"""A user's whole training code, as one function: `fit_predict(train, test_inputs, seed, **options)`."""

from collections.abc import Sequence
from copy import deepcopy
from functools import partial
from typing import Any

import numpy as np

from nofluke.config.imports import accepted, load, option_names
from nofluke.errors import UserError
from nofluke.models.own import Own
from nofluke.rows import Array, Problem, Rows, Seeds, seed_libraries
from nofluke.training.learner import Fitted, Job


class OwnFunction(Own):
    takes_raw_rows = True

    def option_names(self) -> list[str]:
        return option_names(load(self.source), self.arguments, positional=3)

    def fit(self, job: Job) -> Fitted:
        def predict(rows: Sequence[Rows]) -> list[Array]:
            calls = zip(job.train, job.seeds, rows, strict=True)
            return [self._checked(self._call(job.problem, *each), job.problem, each[2]) for each in calls]

        def model() -> Any:
            return partial(self._predict_raw, job.problem, job.train[0], job.seeds[0])

        return Fitted(predict, model)

    def _predict_raw(self, problem: Problem, train: Rows, seeds: Seeds, inputs: Any) -> Any:
        return self._call(problem, train, seeds, Rows(inputs, np.zeros(len(inputs))))

    def _call(self, problem: Problem, train: Rows, seeds: Seeds, rows: Rows) -> Any:
        function, seed = load(self.source), seeds.integer("weights")
        seed_libraries(seed)  # code that forgets to use its seed is still repeatable
        if problem.columns:
            targets = np.array(problem.labels)[train.targets] if problem.classes else train.targets
            given = train.inputs.reset_index(drop=True).assign(**{problem.target: targets})
            inputs = rows.inputs.reset_index(drop=True)
        else:
            given, inputs = (train.inputs, train.targets), rows.inputs
        masks = accepted(function, train_mask=train.mask, test_mask=rows.mask)
        return function(deepcopy(given), deepcopy(inputs), seed, **masks | self.arguments)

    def _checked(self, returned: Any, problem: Problem, rows: Rows) -> Array:
        """Numbers, or for classes either labels or a probability for each label in sorted order."""
        values = np.asarray(returned.detach().cpu() if hasattr(returned, "detach") else returned)
        shape = rows.targets.shape
        if problem.classes and values.shape == (*shape, problem.classes):
            if hasattr(returned, "columns") and set(returned.columns) == set(problem.labels):
                values = returned[problem.labels].to_numpy()
            if (values < 0).any() or (np.abs(values.sum(-1) - 1) > 1e-3).any():
                raise UserError(f"{self.source} returned scores that are not probabilities: apply a softmax")
            return values.astype(np.float64)
        if values.size != rows.targets.size or values.shape[:1] != shape[:1]:
            raise UserError(f"{self.source} returned shape {values.shape}, but the targets have shape {shape}")
        if not problem.classes:
            return values.reshape(shape).astype(np.float64)
        chosen = values.reshape(*shape, 1).astype(object) == np.array(problem.labels, dtype=object)
        if strays := values.reshape(shape)[~chosen.any(-1)].tolist():
            raise UserError(
                f"{self.source} returned {strays[0]!r}, which is none of the labels {problem.labels[:20]}. "
                "Return labels, or a column of probabilities for each."
            )
        return chosen.astype(np.float32)
