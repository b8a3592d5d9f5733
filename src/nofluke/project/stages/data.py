"""`data@<study>`: draw every replicate's rows."""

from pathlib import Path

from nofluke.config.folders import DATA
from nofluke.config.params import study_key
from nofluke.data.task import sample_replicates
from nofluke.engine.plan.catalog import build_task
from nofluke.engine.plan.specs import DataSpec
from nofluke.project.fingerprints.loaded import record_loaded
from nofluke.project.isolation import apart
from nofluke.project.observation import observed
from nofluke.project.plan import DataStage
from nofluke.project.staleness import require_unchanged
from nofluke.project.storage.datasets import StoredDataset
from nofluke.project.storage.ownership import keep_only, writing


def run(spec: DataStage) -> None:
    keep_only(DATA / spec.name, [DATA / part.name for part in spec.parts])
    for part in spec.parts:
        _, libraries = apart(part.code, generate, part, DATA / part.name)
        record_loaded(part.fingerprint, libraries)


def generate(spec: DataSpec, folder: Path) -> None:
    require_unchanged(spec.code)
    spec.code.import_torch()
    config = spec.data_config
    with writing(folder) as draft:
        with observed(spec.code, f"the task of {spec.name}", study_key(spec.name)):
            task = build_task(config)
            splits = sample_replicates(task, config.seed, config.replicates)
            StoredDataset.write(draft, config, task.metadata(), splits, task.table(), task.notes())
        require_unchanged(spec.code)
