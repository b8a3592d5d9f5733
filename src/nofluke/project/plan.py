"""The stages of a project. Each is described by one small file under `plan/`, which is all that it depends on."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from nofluke.config.folders import PLAN
from nofluke.config.imports import PACKAGE
from nofluke.config.params import PARAMS_FILE, Params
from nofluke.config.settings import located
from nofluke.engine.plan.catalog import task_class
from nofluke.engine.plan.code import NO_CODE, Code
from nofluke.engine.plan.planner import StudyPlan, TaskPlan, plan_study
from nofluke.engine.plan.specs import DataSpec, EvaluateSpec, Spec, SuiteSpec, TrainSpec
from nofluke.errors import UserError
from nofluke.project.fingerprints.sources import Sources
from nofluke.project.storage.dvc_files import has_settle_stage


class Stage(Spec):
    """A stage of `dvc.yaml`, with a part for each task.

    Its code is the parts', and the code that stores their outputs.
    """

    kind: ClassVar[str]
    parts: Sequence[Spec] = []

    @property
    def address(self) -> str:
        return f"{self.kind}@{self.name}"

    @property
    def path(self) -> Path:
        return PLAN / self.kind / f"{self.name}.json"


class DataStage(Stage):
    kind = "data"
    parts: list[DataSpec]


class TrainStage(Stage):
    kind = "train"
    parts: list[TrainSpec]
    study: str


class SettleStage(Stage):
    """DVC repeats a stage for all studies or for none, so one without `max_replicates` has it too, with no tasks."""

    kind = "settle"
    tasks: list[TaskPlan]


class EvaluateStage(Stage):
    kind = "evaluate"
    parts: list[EvaluateSpec]
    suite: SuiteSpec | None


class ReportStage(Stage):
    kind = "report"
    evaluation: str  # its fingerprint


class TrackStage(ReportStage):
    kind = "track"


@dataclass(frozen=True)
class StudyStages:
    data: DataStage
    train: list[TrainStage]
    settle: SettleStage | None  # in a project that has used `max_replicates`
    evaluate: EvaluateStage
    report: ReportStage
    track: TrackStage
    tasks: list[TaskPlan]

    @property
    def stages(self) -> list[Stage]:
        return [self.data, *self.train, *filter(None, [self.settle]), self.evaluate, self.report, self.track]


Plan = dict[str, StudyStages]


def stages_of(plan: Plan) -> list[Stage]:
    return [stage for study in plan.values() for stage in study.stages]


def make_plan(params: Params) -> Plan:
    sources = Sources()
    settles = any(study.max_replicates for study in params.studies.values()) or has_settle_stage()
    with located(str(PARAMS_FILE)):
        return {name: _stages(plan_study(name, params, sources), sources, settles) for name in params.studies}


def read_stage(kind: str, name: str) -> Stage:
    model = next(
        model
        for model in (DataStage, TrainStage, SettleStage, EvaluateStage, ReportStage, TrackStage)
        if model.kind == kind
    )
    try:
        return model.model_validate_json((PLAN / kind / f"{name}.json").read_bytes())
    except OSError, ValueError:
        raise UserError(f"{kind}@{name} is not planned: run `nofluke run` or `dvc repro`") from None


def _stages(study: StudyPlan, sources: Sources, settles: bool) -> StudyStages:
    def code(kind: str, parts: Iterable[Spec]) -> Code:
        return Code.of_all([sources.fingerprint([f"nofluke.project.stages.{kind}"]), *(part.code for part in parts)])

    name, datasets = study.name, [task.data for task in study.tasks]
    data = DataStage(name=name, parts=datasets, code=code("data", datasets))
    train = [
        TrainStage(name=parts[0].name, study=name, parts=list(parts), code=code("train", parts))
        for parts in zip(*(task.train for task in study.tasks), strict=True)
    ]
    evaluations = [task.evaluate for task in study.tasks]
    evaluate = EvaluateStage(name=name, parts=evaluations, suite=study.suite, code=code("evaluate", evaluations))
    growing = [task for task in study.tasks if task.evaluate.max_replicates]
    settle_code = code("settle", [data, *train, evaluate]) if growing else NO_CODE
    settle = SettleStage(name=name, tasks=growing, code=settle_code) if settles else None
    tasks = [task_class(spec.data_config.task).__module__ for spec in datasets]
    report_code = sources.fingerprint(["nofluke.project.stages.report", *tasks], [PACKAGE / "report/page.html"])
    report = ReportStage(name=name, evaluation=evaluate.fingerprint, code=report_code)
    track = TrackStage(name=name, evaluation=evaluate.fingerprint, code=sources.fingerprint([]))
    return StudyStages(data, train, settle, evaluate, report, track, study.tasks)
