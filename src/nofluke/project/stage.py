"""`nofluke stage`: one stage, as `dvc repro` calls it."""

from nofluke.config.evaluation import EvaluateUnit, ReportUnit, TrackUnit
from nofluke.config.params import read_params
from nofluke.config.units import DataUnit, TrainUnit
from nofluke.project.exclusive import exclusive
from nofluke.stages import run_stage

_UNITS = {unit.stage: unit for unit in (DataUnit, TrainUnit, EvaluateUnit, ReportUnit, TrackUnit)}


def run_for_dvc(kind: str, name: str) -> None:
    with exclusive(wait=True):
        if kind == "setup":
            from nofluke.project.pipeline import configure_dvc

            configure_dvc()
        elif kind == "plan":
            from nofluke.stages.plan import write_plan

            write_plan(read_params())
        else:
            if kind == "track":  # a study's last stage
                from nofluke.report.terminal import show_study

                show_study(name)
            run_stage(_UNITS[kind].read(name))
