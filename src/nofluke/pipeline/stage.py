"""`nofluke stage`: one stage, as `dvc repro` calls it."""

from nofluke.config.params import read_params
from nofluke.pipeline.exclusive import exclusive
from nofluke.pipeline.stages import run_stage
from nofluke.plan.specs import DataSpec, EvaluateSpec, ReportSpec, TrackSpec, TrainSpec

_SPECS = {spec.stage: spec for spec in (DataSpec, TrainSpec, EvaluateSpec, ReportSpec, TrackSpec)}


def run_for_dvc(kind: str, name: str) -> None:
    with exclusive(wait=True):
        if kind == "setup":
            from nofluke.pipeline.dvc import configure_dvc

            configure_dvc()
        elif kind == "plan":
            from nofluke.pipeline.stages.plan import write_plan

            write_plan(read_params())
        else:
            if kind == "track":  # a study's last stage
                from nofluke.pipeline.summary import show_study

                show_study(name)
            run_stage(_SPECS[kind].read(name))
