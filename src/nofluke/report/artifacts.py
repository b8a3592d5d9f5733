"""The rows, predictions and weights behind a study's results, for figures to draw on."""

from collections.abc import Callable
from dataclasses import dataclass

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

    def stored(self, variant: str, kind: str, replicate: int = 0) -> dict[str, Array]:
        return self.arrays(variant, self.study.variants[variant].trial(replicate), replicate, kind)
