"""`data@<study>`: draw every replicate's rows."""

from nofluke.data.task import sample_replicate
from nofluke.pipeline.storage.datasets import Dataset
from nofluke.pipeline.storage.files import DATA, replacing
from nofluke.plan.catalog import build_task
from nofluke.plan.specs import DataSpec


def run(spec: DataSpec) -> None:
    spec.code.verify()
    spec.code.import_torch()
    config = spec.data_config
    task = build_task(config)
    splits = (sample_replicate(task, config.seed, k, config.replicates) for k in range(config.replicates))
    with replacing(DATA / spec.name) as draft:
        Dataset.write(draft, config, task.metadata(), splits, task.table())
        spec.code.verify()
