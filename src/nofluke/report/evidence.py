"""The rows, predictions and weights behind a study's results, for figures to draw on."""

from functools import cache

from nofluke.rows import Array, Rows
from nofluke.scoring.results import StudyResult
from nofluke.storage.datasets import Dataset
from nofluke.storage.files import DATA
from nofluke.storage.runs import Run, run_folder
from nofluke.tasks.task import build_task


class Evidence:
    def __init__(self, study: StudyResult) -> None:
        self.study, self.dataset = study, Dataset(DATA / study.name)
        self.task = build_task(self.dataset.about.sampling)
        self.variants = [name for name, each in study.variants.items() if not each.baseline]
        self._splits = cache(self.dataset.splits)
        self._run = cache(lambda name: Run(run_folder(study.name, name)))

    def rows(self, name: str = "test", replicate: int = 0) -> Rows:
        return self._splits(replicate)[name]

    def predictions(self, variant: str, name: str = "test", replicate: int = 0) -> Array:
        return self.stored(variant, "predictions", replicate)[name]

    def stored(self, variant: str, kind: str, replicate: int = 0) -> dict[str, Array]:
        return self._run(variant).arrays(self.study.variants[variant].point(replicate), replicate, kind)
