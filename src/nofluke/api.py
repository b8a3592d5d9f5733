"""Use trained variants from Python."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from nofluke.config.imports import user_code
from nofluke.data.rows import Array
from nofluke.pipeline.location import find_project, forget_edited_modules, inside_project
from nofluke.pipeline.trained import TrainedReplicate, TrainedVariant


@dataclass(frozen=True)
class Replicate:
    """One trained replicate, with its preprocessing. `nofluke.load` makes it."""

    _trained: TrainedReplicate
    _project: Path  # where the user's own code is found

    @property
    def model(self) -> Any:
        """A `torch.nn.Module`, Keras model or scikit-learn estimator, which takes what `prepare` gives."""
        return self._trained.fitted.model()

    def prepare(self, inputs: Any) -> Array:
        """Encode and scale rows as in training.

        Args:
            inputs: A DataFrame with the table's columns, or an array like the task's inputs.
        """
        with inside_project(self._project):
            return self._trained.prepare(inputs)

    def predict(self, inputs: Any, mask: Array | None = None) -> Array:
        """Predict numbers in the target's units, or a probability for each class.

        Args:
            inputs: A DataFrame with the table's columns, or an array like the task's inputs.
            mask: For padded sequences, `[rows, positions]` booleans that are false on the padding.
        """
        with inside_project(self._project), user_code("predicting"):
            return self._trained.predict(inputs, mask)


def load(variant: str, replicate: int = 0, project: str | Path = ".") -> Replicate:
    """Load one replicate of a trained variant. A tuned variant gives its chosen trial.

    Args:
        variant: The variant's name in `params.yaml`.
        replicate: Its number, from 0.
        project: The project's folder, or any folder inside it.

    Raises:
        UserError: If the variant's params or code have changed since it was trained.

    Example:
        trained = nofluke.load("mlp", project="houses")
        prices = trained.predict(pd.read_csv("new_houses.csv"))
    """
    folder = find_project(Path(project))
    forget_edited_modules(folder)
    with inside_project(folder):
        return Replicate(TrainedVariant(variant).replicate(replicate), folder)
