"""The rows, predictions and weights behind a study's results, for figures to draw on."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from nofluke.data.rows import Array, Rows, Splits, TaskMetadata
from nofluke.data.task import Task
from nofluke.stats.results import StudyResult


@dataclass(frozen=True)
class Artifacts:
    study: StudyResult
    task: Task
    metadata: TaskMetadata
    splits: Callable[[int], Splits]  # of a replicate
    arrays: Callable[[str, int, int, str], dict[str, Array]]  # of a variant, a trial, a replicate and a kind

    @property
    def variants(self) -> list[str]:
        return self.study.trained

    def rows(self, name: str = "test", replicate: int = 0) -> Rows:
        return self.splits(replicate)[name]

    def predictions(self, variant: str, name: str = "test", replicate: int = 0) -> Array:
        return self.stored(variant, "predictions", replicate)[name]

    def outcomes(self, variant: str) -> tuple[Array, Array]:
        """The first replicate's scored test targets, and what it predicts: numbers, or the likeliest class."""
        targets, scored = self.rows().targets, self.rows().scored(bool(self.metadata.classes))
        if own := self.stored(variant, "targets"):  # a sweep has changed its rows
            targets, scored = own["test"], self.stored(variant, "scored")["test"]
        if "test" in (summaries := self.stored(variant, "summaries")):
            values = summaries["test"][scored]
            return targets[scored], np.where(np.isfinite(values[:, 1]), values[:, 0], np.nan)
        predicted = self.predictions(variant)[scored]
        if self.metadata.classes:
            predicted = np.where(np.isfinite(predicted).all(-1), predicted.argmax(-1), np.nan)
        return targets[scored], predicted

    def stored(self, variant: str, kind: str, replicate: int = 0) -> dict[str, Array]:
        result = self.study.variants[variant]
        return self.arrays(result.sweep or variant, result.trial(replicate), replicate, kind)
