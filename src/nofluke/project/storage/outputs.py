"""What each stage writes, as dvc.yaml lists it."""

from pathlib import Path

from nofluke.config.folders import DATA, LOOKS, METRICS, REPORTS, RESULT_FILES, RESULTS, RUNS
from nofluke.project.plan import Stage, TrainStage


def outputs_of(spec: Stage) -> list[Path]:
    if isinstance(spec, TrainStage):
        return [RUNS / spec.study / spec.name]
    results = RESULTS / spec.name
    return {
        "data": [DATA / spec.name],
        "settle": [LOOKS / spec.name],
        "evaluate": [METRICS / spec.name, *(results / name for name in RESULT_FILES)],
        "report": [results / "plots", results / "report.md", REPORTS / spec.name],
        "track": [],  # only a note inside MLflow's store
    }[spec.kind]
