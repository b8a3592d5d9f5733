"""`nofluke run`: the stages of dvc.yaml, with variants side by side and each study finished in turn."""

from collections import deque
from collections.abc import Iterator

from nofluke.config.params import read_params
from nofluke.console import say
from nofluke.errors import TrackingError
from nofluke.pipeline.dvc import Pipeline, open_pipeline
from nofluke.pipeline.exclusive import exclusive
from nofluke.pipeline.stage import run_stage
from nofluke.pipeline.stages import plan as plan_stage
from nofluke.pipeline.stages.train import parts_to_train, train_and_store
from nofluke.pipeline.summary import show_study
from nofluke.plan.planner import StudyPlan, specs_of
from nofluke.plan.specs import AnyTrainSpec, StageSpec, TrainSpec


def run(study: str | None = None) -> None:
    params = read_params()
    chosen = params.studies_named(study)
    with exclusive(wait=False):
        plan = plan_stage.write_plan(params)
        with open_pipeline() as pipeline:
            if not pipeline.is_current("plan"):
                pipeline.commit("plan")
            plan_stage.verify(params, plan)
            execution = _Execution(pipeline, [plan[name] for name in chosen])
            execution.run()
            plan_stage.verify(params, plan)
            if study is None:
                pipeline.reproduce_others({"plan", *(spec.address for spec in specs_of(plan))})
    if execution.tracking_error:
        raise execution.tracking_error


class _Execution:
    def __init__(self, pipeline: Pipeline, studies: list[StudyPlan]) -> None:
        self._pipeline, self._studies = pipeline, studies
        self._unfinished: deque[StudyPlan] = deque()  # whose variants have all been handed out
        self._training: dict[str, int] = {}  # for each stage's address, its parts that are not done
        self.tracking_error: TrackingError | None = None

    def run(self) -> None:
        for part in train_and_store(self._stale_variants()):
            self._training[part.address] -= 1
            self._commit_if_trained(part)
            self._finish_studies()

    def _commit_if_trained(self, spec: AnyTrainSpec) -> None:
        if not self._training[spec.address]:
            self._pipeline.commit(spec.address)
            del self._training[spec.address]

    def _stale_variants(self) -> Iterator[TrainSpec]:
        for study in self._studies:
            self._reproduce(study.data)
            for spec in study.train:
                if self._must_run(spec):
                    parts = parts_to_train(spec)
                    self._training[spec.address] = len(parts)
                    self._commit_if_trained(spec)
                    yield from parts
            self._unfinished.append(study)
            self._finish_studies()

    def _finish_studies(self) -> None:
        while self._unfinished and self._training.keys().isdisjoint(spec.address for spec in self._unfinished[0].train):
            study = self._unfinished.popleft()
            self._reproduce(study.evaluate)
            self._reproduce(study.report)
            show_study(study.data.name)
            try:
                # Even a current stage syncs, since DVC cannot see what was deleted within MLflow.
                if not self._reproduce(study.track):
                    run_stage(study.track)
            except TrackingError as error:
                self.tracking_error = error
            self._pipeline.record()

    def _reproduce(self, spec: StageSpec) -> bool:
        if must_run := self._must_run(spec):
            run_stage(spec)
            self._pipeline.commit(spec.address)
        return must_run

    def _must_run(self, spec: StageSpec) -> bool:
        if self._pipeline.is_current(spec.address):
            return False
        restored = self._pipeline.restore(spec.address)
        say(
            f"Restored '{spec.address}' from the run cache" if restored else f"Running stage '{spec.address}'",
            "dim",
        )
        return not restored
