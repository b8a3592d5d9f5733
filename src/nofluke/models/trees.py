"""Gradient-boosted trees."""

from typing import Annotated, Any

from pydantic import Field

from nofluke.config.settings import Count, Positive
from nofluke.training.estimator import Estimator
from nofluke.training.learner import Job


class Trees(Estimator):
    """The defaults are scikit-learn's."""

    max_iter: Count = 100
    learning_rate: Positive = 0.1
    max_leaf_nodes: Annotated[Count, Field(ge=2)] = 31
    min_samples_leaf: Count = 20

    def estimator(self, job: Job) -> Any:
        from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

        # Its own early stopping would split rows with no regard for groups or time.
        kind = HistGradientBoostingClassifier if job.metadata.classes else HistGradientBoostingRegressor
        return kind(**self.model_dump(), early_stopping=False)
