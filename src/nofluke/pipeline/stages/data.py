"""`data@<study>`: draw every replicate's rows."""

from nofluke.config.folders import DATA
from nofluke.data.task import sample_replicate
from nofluke.pipeline.observation import observed
from nofluke.pipeline.staleness import require_unchanged
from nofluke.pipeline.storage.datasets import Dataset
from nofluke.pipeline.storage.ownership import writing
from nofluke.plan.catalog import build_task
from nofluke.plan.specs import DataSpec


def run(spec: DataSpec) -> None:
    require_unchanged(spec.code)
    spec.code.import_torch()
    config = spec.data_config
    with writing(DATA / spec.name) as draft:
        with observed(spec.code, f"the task of {spec.name}", f"studies.{spec.name}"):
            task = build_task(config)
            splits = (sample_replicate(task, config.seed, k, config.replicates) for k in range(config.replicates))
            Dataset.write(draft, config, task.metadata(), splits, task.table())
        require_unchanged(spec.code)
