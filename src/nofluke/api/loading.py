"""Use trained variants from Python."""

import warnings
from collections.abc import Callable
from contextlib import AbstractContextManager, chdir
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from nofluke.config.imports import user_code
from nofluke.config.params import read_params
from nofluke.data.rows import Array
from nofluke.data.seeds import preserving_generators
from nofluke.engine.datasets import Dataset
from nofluke.engine.replicate_curves import replicate_curves
from nofluke.engine.restored import TrainedReplicate
from nofluke.project.location import find_project, forget_edited_modules, inside_project
from nofluke.project.scored import scored_runs
from nofluke.project.storage.results import read_results
from nofluke.project.trained import TrainedVariant

if TYPE_CHECKING:
    from pandas import DataFrame


@dataclass(frozen=True)
class Replicate:
    """One trained replicate, with its preprocessing. `nofluke.load` and `Result.load` make it."""

    _trained: TrainedReplicate
    _data: Dataset
    _with_own_code: Callable[[], AbstractContextManager[None]]  # where the user's classes and functions are found

    @property
    def model(self) -> Any:
        """A `torch.nn.Module`, Keras model or scikit-learn estimator, which takes what `prepare` gives."""
        with self._with_own_code(), preserving_generators():
            return self._trained.fitted.model()

    def prepare(self, inputs: Any) -> Array:
        """Read, encode and scale rows as in training.

        Args:
            inputs: A DataFrame with the table's columns, or an array like the task's inputs.
        """
        with self._with_own_code(), preserving_generators():
            return self._trained.prepare(self._read(inputs))

    def predict(self, inputs: Any, mask: Array | None = None) -> Array:
        """Predict numbers in the target's units, or a probability for each class.

        Args:
            inputs: A DataFrame with the table's columns, or an array like the task's inputs.
            mask: For padded sequences, `[rows, positions]` booleans that are false on the padding.
        """
        with self._with_own_code(), preserving_generators(), user_code("predicting"):
            return self._trained.predict(self._read(inputs), mask)

    @property
    def labels(self) -> list[Any]:
        """The classes, in the order of the probabilities. There are none for numbers."""
        return self._data.metadata.labels

    def _read(self, inputs: Any) -> Any:
        if not self._data.metadata.columns:
            return inputs
        from nofluke.data.tables.new_rows import read_frame

        table, notes = read_frame(inputs, self._data.table, self._data.metadata.columns, self._data.about.data_config)
        for note in notes:
            warnings.warn(note, stacklevel=3)
        return table


def load(variant: str, replicate: int = 0, project: str | Path = ".") -> Replicate:
    """Load one replicate of a trained variant. A tuned variant gives its chosen trial.

    Args:
        variant: The variant's name in `params.yaml`. In a suite it is `"<task>/<variant>"`.
        replicate: Its number, from 0.
        project: The project's folder, or any folder inside it.

    Raises:
        UserError: If the variant's params or code have changed since it was trained, or if the model does not
            give the predictions that were scored.

    Example:
        trained = nofluke.load("mlp", project="houses")
        prices = trained.predict(pd.read_csv("new_houses.csv"))
    """
    folder = find_project(Path(project))
    forget_edited_modules(folder)
    with inside_project(folder), preserving_generators():
        trained = TrainedVariant(variant)
        return Replicate(trained.replicate(replicate), trained.dataset, partial(inside_project, folder))


def load_curves(study: str, project: str | Path = ".") -> DataFrame:
    """Load the curves of each replicate of a study, with a row for each `variant`, `replicate` and `step`.

    Args:
        study: The study's name in `params.yaml`.
        project: The project's folder, or any folder inside it.

    Raises:
        UserError: If the stored runs are not those that the study's results came from.

    Example:
        curves = nofluke.load_curves("grokking")
        curves[curves.variant == "decay"].pivot(index="step", columns="replicate", values="accuracy")
    """
    with chdir(find_project(Path(project))):
        read_params().studies_named(study)
        return replicate_curves(read_results(study).study, lambda scored: scored_runs(scored)[1])
