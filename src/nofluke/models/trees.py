"""Gradient-boosted trees."""

from math import prod
from typing import Annotated, Any

from pydantic import Field

from nofluke.config.settings import Count, Positive
from nofluke.training.estimators.estimator import Estimator
from nofluke.training.learner import Fitted, Job, Weights


class Trees(Estimator):
    """Gradient-boosted trees, with scikit-learn's defaults."""

    max_iter: Count = 100
    learning_rate: Positive = 0.1
    max_leaf_nodes: Annotated[Count, Field(ge=2)] = 31
    min_samples_leaf: Count = 20

    def weights_of(self, estimator: Any) -> Weights:
        from nofluke.training.estimators.storage import as_weights

        return as_weights(estimator)

    def can_restore(self, weights: Weights) -> bool:
        from nofluke.training.estimators.storage import is_loadable

        return is_loadable(weights)

    def restore(self, job: Job, weights: list[Weights]) -> Fitted:
        from nofluke.training.estimators.storage import from_weights

        return self.fitted(job, list(map(from_weights, weights)))

    def estimator(self, job: Job) -> Any:
        from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
        from sklearn.multioutput import MultiOutputRegressor

        # Its own early stopping would split rows with no regard for groups or time.
        kind = HistGradientBoostingClassifier if job.metadata.classes else HistGradientBoostingRegressor
        trees = kind(**self.model_dump(), early_stopping=False)
        return MultiOutputRegressor(trees) if prod(job.train[0].targets.shape[1:]) > 1 else trees
