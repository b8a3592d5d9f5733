"""Give a metric the `inputs` and the `model` behind some predictions, if it asks for them."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from nofluke.data.rows import Array, Rows
from nofluke.data.seeds import seed_libraries
from nofluke.engine.preprocessed import PreprocessedModel
from nofluke.environment import one_thread


class ModelCopy(NamedTuple):
    """One replicate's model, which a metric may change."""

    model: Any
    trained: PreprocessedModel
    position: int = 0  # among the replicates of `trained`


@dataclass(frozen=True)
class Origin:
    """The rows and the model behind some predictions.

    Both are functions, since few metrics ask and a model may have to be restored. A baseline has no model.
    """

    rows: Callable[[], Rows]
    model: Callable[[], ModelCopy] | None = None

    def take(self, numbers: Array) -> Origin:
        return replace(self, rows=lambda: self.rows().take(numbers))

    def call(self, metric: Callable[..., Any], asked: Collection[str]) -> Any:
        if "model" not in asked:
            return metric(inputs=self.rows().raw_inputs.copy())
        if not self.model:
            return np.nan
        with one_thread():
            model, trained, position = self.model()
            arguments = {"model": model}
            if "inputs" in asked:
                rows = trained.preprocessing[position].rows(self.rows())
                arguments["inputs"] = trained.learner.model_inputs(trained.job, rows, model)
            seed_libraries(trained.job.seeds[position].integer("prediction"))  # the metric may draw, as an attack does
            return metric(**arguments)
