"""The task of a study whose variants bring their own data."""

import numpy as np

from nofluke.data.rows import Splits, TaskMetadata
from nofluke.data.task import Task

NO_DATA = "none"


class NoData(Task):
    def sample(self, rng: np.random.Generator, replicate: int, replicates: int) -> Splits:
        return {}

    def standard_metrics(self) -> list[str]:
        return []

    def metadata(self) -> TaskMetadata:
        return TaskMetadata(design="fixed")
