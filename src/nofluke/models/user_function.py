"""A user's whole training code, as one function: `fit_predict(train, test_inputs, seed, **options)`."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from nofluke.config.imports import accepted, load, option_names, parameters_of
from nofluke.config.objects import unwrapped
from nofluke.data.rows import Array, Rows, TaskMetadata
from nofluke.data.seeds import Seeds, seed_libraries
from nofluke.errors import UserError
from nofluke.models.fixed_seeds.source_lines import Seeding, lines_of, reachable, seeding_in
from nofluke.models.own_parameters import forget_parameters
from nofluke.models.user_defined import UserDefined
from nofluke.training.learner import Fitted, Job


class UserFunction(UserDefined):
    takes_raw_rows = True

    def option_names(self) -> list[str]:
        return option_names(load(self.source), self.arguments, positional=3)

    def seeding(self, files: list[str]) -> Seeding:
        names = ["seed", *(parameter.name for parameter in parameters_of(load(self.source))[2:3])]
        return seeding_in(lines_of(reachable(*self.code())), own_seed=rf"\b({'|'.join(names)})\b")

    def fit(self, job: Job) -> Fitted:
        replicates = [_Replicate(self, job.metadata, *given) for given in zip(job.train, job.seeds, strict=True)]

        def predict(rows: Sequence[Rows]) -> list[Array]:
            return [
                self._checked(replicate(own), job.metadata, own)
                for replicate, own in zip(replicates, rows, strict=True)
            ]

        def predict_raw(inputs: Any) -> Any:
            return replicates[0](
                Rows.of(inputs if hasattr(inputs, "columns") else np.asarray(inputs), np.zeros(len(inputs)))
            )

        return Fitted(predict, lambda: predict_raw)

    def _checked(self, returned: Any, metadata: TaskMetadata, rows: Rows) -> Array:
        """Check and convert what was returned: numbers, labels, or a probability for each label in sorted order."""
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
        # A function that was given arrays knows the classes by their indices.
        labels = metadata.labels if metadata.columns else list(range(metadata.classes))
        indices = {label: index for index, label in enumerate(labels)}
        given = values.ravel().tolist()
        if strays := [label for label in given if label not in indices]:
            raise UserError(
                f"{self.source} returned {strays[0]!r}, which is none of the labels {labels[:20]}. "
                "Return labels, or a column of probabilities for each."
            )
        chosen = np.reshape([indices[label] for label in given], (*shape, 1))
        return (chosen == np.arange(metadata.classes)).astype(np.float32)


class _Replicate:
    """One replicate's calls of the function. Each trains anew, unless it has returned a function that predicts."""

    def __init__(self, learner: UserFunction, metadata: TaskMetadata, train: Rows, seeds: Seeds) -> None:
        self._learner, self._metadata, self._train, self._seeds = learner, metadata, train, seeds
        self._predict: Callable[..., Any] | None = None

    def __call__(self, rows: Rows) -> Any:
        if self._predict is None:
            function, seed = load(self._learner.source), self._seeds.integer("weights")
            seed_libraries(seed)  # code that forgets to use its seed is still repeatable
            forget_parameters()
            masks = accepted(function, train_mask=self._train.mask, test_mask=rows.mask)
            options = masks | unwrapped(self._learner.arguments)
            try:
                returned = function(self._training_rows(), _inputs(rows), seed, **options)
            except TypeError as error:  # it may have been meant to build a model, from options that were not given
                error.add_note("The function was called as fit_predict(train, test_inputs, seed).")
                raise
            if not callable(returned):
                return returned
            self._predict = returned
        seed_libraries(self._seeds.integer("prediction"))
        return self._predict(_inputs(rows), **accepted(self._predict, 1, mask=rows.mask))

    def _training_rows(self) -> Any:
        train, metadata = self._train, self._metadata
        if train.table is None:
            return train.inputs.copy(), train.targets.copy()
        targets = np.array(metadata.labels)[train.targets] if metadata.classes else train.targets.copy()
        return _inputs(train).assign(**{metadata.target: targets})


def _inputs(rows: Rows) -> Any:
    """Copy the inputs, since the function may change them."""
    return rows.inputs.copy() if rows.table is None else rows.table.take(rows.inputs).reset_index(drop=True)
