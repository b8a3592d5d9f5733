"""Record replicates' scores while they are being trained."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from copy import deepcopy
from functools import cache, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from nofluke.data.rows import Array, Rows
from nofluke.engine.origins import ModelCopy, Origin
from nofluke.engine.preprocessed import PreprocessedModel

if TYPE_CHECKING:
    from nofluke.stats.metrics import Scorer


class Curves:
    """Each replicate's scores during training, named `<set>/<metric>`."""

    def __init__(self, scorer: Scorer | None, replicates: int) -> None:
        self._scorer = scorer
        self._points: list[dict[int, dict[str, float]]] = [defaultdict(dict) for _ in range(replicates)]
        self._latest: dict[tuple[int, str], int] = {}  # the step, by place and set

    def record(
        self,
        trained: PreprocessedModel,
        sets: Sequence[str],
        step: int,
        place: int,
        predict: Callable[[Rows], Array],
        model: Callable[[], Any],
    ) -> None:
        assert self._scorer
        metadata = trained.job.metadata
        weights = cache(lambda: deepcopy(model().state_dict()))

        def model_copy() -> ModelCopy:
            model().load_state_dict(weights())  # an earlier metric may have changed them
            return ModelCopy(model(), trained, place)

        predictions = {
            name: trained.predict_set(lambda rows: [predict(rows[0])], name, [place])[0]
            for name in sets
            if name not in metadata.rollouts
        }
        for name, predicted in predictions.items():
            rows = trained.splits[place][name]
            origin = Origin(partial(rows.take, slice(None)), model_copy)
            scores = self._scorer.scores(name, predicted, rows.targets, rows.scored(bool(metadata.classes)), origin)
            named = {f"{name}/{metric}": value for metric, value in scores.items()}
            if step <= self._latest.get((place, name), 0):  # its training has been started again
                for point in self._points[place].values():
                    for stale in named:
                        point.pop(stale, None)
            self._points[place][step] |= named
            self._latest[place, name] = step

    def arrays(self, place: int) -> dict[str, Array]:
        """Return one replicate's curves.

        With `refit`, the validation rows' scores come from the first training, which has fewer steps.
        """
        points = {step: point for step, point in sorted(self._points[place].items()) if point}
        names = {name for point in points.values() for name in point}
        found = {name: np.array([point.get(name, np.nan) for point in points.values()]) for name in names}
        return found | {"step": np.array(list(points))} if points else {}
