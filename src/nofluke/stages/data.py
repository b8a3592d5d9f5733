"""`data@<study>`: draw every replicate's rows."""

from nofluke.config.units import DataUnit
from nofluke.storage.datasets import Dataset
from nofluke.storage.files import DATA, replacing
from nofluke.tasks.task import build_task, sample_replicate


def run(unit: DataUnit) -> None:
    unit.code.verify()
    unit.code.import_torch()
    sampling = unit.sampling
    task = build_task(sampling)
    splits = (sample_replicate(task, sampling.seed, k, sampling.replicates) for k in range(sampling.replicates))
    with replacing(DATA / unit.name) as draft:
        Dataset.write(draft, sampling, task.problem(), splits, task.table())
        unit.code.verify()
