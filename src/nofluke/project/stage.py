"""Run one stage: for `nofluke run`, or as `dvc repro` calls it."""

from nofluke.config.params import read_params
from nofluke.project.exclusive import exclusive
from nofluke.project.plan import (
    DataStage,
    EvaluateStage,
    ReportStage,
    SettleStage,
    Stage,
    TrackStage,
    TrainStage,
    read_stage,
)


def run_stage(spec: Stage) -> None:
    """Run a stage. Its module is imported only now, so that no stage pays for another's libraries."""
    match spec:
        case DataStage():
            from nofluke.project.stages import data

            data.run(spec)
        case TrainStage():
            from nofluke.project.stages import train

            train.run(spec)
        case SettleStage():
            from nofluke.project.stages import settle

            settle.run(spec)
        case EvaluateStage():
            from nofluke.project.stages import evaluate

            evaluate.run(spec)
        case TrackStage():
            from nofluke.project.stages import track

            track.run(spec)
        case ReportStage():
            from nofluke.project.stages import report

            report.run(spec)


def run_for_dvc(kind: str, name: str) -> None:
    with exclusive(wait=True):
        if kind == "setup":
            from nofluke.project.dvc import configure_dvc

            configure_dvc()
        elif kind == "plan":
            from nofluke.project.stages.plan import write_plan

            write_plan(read_params())
        else:
            from nofluke.project.storage.outputs import outputs_of
            from nofluke.project.storage.ownership import refuse_foreign

            spec = read_stage(kind, name)
            refuse_foreign(outputs_of(spec))
            if kind == "track":  # a study's last stage
                from nofluke.project.summary import show_outputs, show_study

                show_study(name)
                show_outputs(name)
            if isinstance(spec, EvaluateStage) and spec.parts[0].max_replicates:
                _settle_if_skipped(name)
            run_stage(spec)


def _settle_if_skipped(study: str) -> None:
    """The `dvc repro` whose plan adds that stage to dvc.yaml has read the file already, and so leaves it out."""
    from nofluke.project.storage.dvc_files import locked_stages

    if f"settle@{study}" not in (locked_stages() or {}):
        run_stage(read_stage("settle", study))
