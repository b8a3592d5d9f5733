"""The rows, predictions and weights behind a study's results, for figures to draw on."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from nofluke.data.probabilities import Summary, likeliest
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
        summary = self.stored(variant, "summaries").get("test")
        predicted = (self.predictions(variant) if summary is None else summary)[scored]
        if self.metadata.classes:
            chosen = likeliest(predicted if summary is None else Summary(predicted, self.metadata.classes))
            predicted = np.where(np.isfinite(predicted).all(-1), chosen, np.nan)
        return targets[scored], predicted

    def stored(self, variant: str, kind: str, replicate: int = 0) -> dict[str, Array]:
        trial = self.study.variants[variant].trial(replicate)
        return self.arrays(self.study.run_name(variant), trial, replicate, kind)
