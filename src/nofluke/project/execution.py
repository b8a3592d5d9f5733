"""The stages of dvc.yaml, with variants side by side and each study finished in turn."""

import sys
from collections import deque
from collections.abc import Callable, Iterator
from pathlib import Path

from nofluke.config.folders import PLAN, RUNS
from nofluke.config.imports import PACKAGE
from nofluke.config.params import PARAMS_FILE, Params
from nofluke.console import say
from nofluke.engine.plan.specs import TrainSpec
from nofluke.engine.workers.processes import BackgroundProcess
from nofluke.errors import TrackingError
from nofluke.project.dvc import Pipeline, open_pipeline
from nofluke.project.plan import Plan, Stage, StudyStages, stages_of
from nofluke.project.stage import run_stage
from nofluke.project.stages import plan as plan_stage
from nofluke.project.stages.train import parts_to_train, train_and_store
from nofluke.project.staleness import has_upgraded_library
from nofluke.project.stamps import Stamps, record_stamps, stamps_of
from nofluke.project.storage.dvc_files import LOCK_FILE, PIPELINE_FILE
from nofluke.project.storage.outputs import outputs_of
from nofluke.project.summary import show_outputs, show_study


def execute(params: Params, study: str | None, tracker: BackgroundProcess) -> None:
    plan, chosen = plan_stage.write_plan(params, study), params.studies_named(study)
    with open_pipeline() as pipeline:
        # A comment in `src` changes the plan's dependencies and not the plan, and is no reason to change dvc.lock.
        if not pipeline.is_current_but_for("plan", "src"):
            pipeline.commit("plan")
        plan_stage.verify(params, plan)
        execution = _Execution(pipeline, [plan[name] for name in chosen], tracker)
        execution.run()
        stamps = execution.stamps | _stamps_of_inputs(plan)
        plan_stage.verify(params, plan)
        others = pipeline.others({"plan", *(spec.address for spec in stages_of(plan))})
        if study is None and others:
            pipeline.reproduce(others)
    if execution.tracking_error:
        raise execution.tracking_error
    stamps |= stamps_of([Path(), LOCK_FILE, *Path(".dvc").glob("config*"), *Path(".dvc/cache/files/md5").glob("*")])
    stamps |= stamps_of([Path("mlflow_store")], recursive=True)
    whole_pipeline = len(chosen) == len(plan) and not others  # only DVC knows whether people's own stages are current
    record_stamps(params, chosen, whole_pipeline, stamps)


def _stamps_of_inputs(plan: Plan) -> Stamps:
    """Stamp the plan's inputs, and the folders in which a new file could change what an import finds."""
    files = {Path(name) for spec in stages_of(plan) for name in spec.code.project}
    folders = {folder for file in files for folder in file.parents if not folder.is_absolute() or folder == file.parent}
    listed = [file for file in files if file.is_dir()]
    always = [PARAMS_FILE, PIPELINE_FILE, Path("requirements.txt"), *map(Path, sys.path)]
    return stamps_of([*always, *files, *folders]) | stamps_of([PACKAGE, PLAN, Path("src"), *listed], recursive=True)


def _start_tracking(name: str) -> None:
    from nofluke.project.stages import track

    track.start(name)


class _Execution:
    def __init__(self, pipeline: Pipeline, studies: list[StudyStages], tracker: BackgroundProcess) -> None:
        self._pipeline, self._studies, self._tracker = pipeline, studies, tracker
        self._unfinished: deque[StudyStages] = deque()  # whose variants have all been handed out
        self._training: dict[str, int] = {}  # for each stage's address, its parts that are not done
        self.tracking_error: TrackingError | None = None
        self.stamps: Stamps = {}  # of each study's outputs, when it was finished

    def run(self) -> None:
        for variant in train_and_store(self._stale_variants()):
            address = f"train@{variant.spec.name}"
            self._training[address] -= 1
            self._commit_if_trained(address)
            self._finish_studies()
        self._finish_studies(has_workers=True)

    def _stale_variants(self) -> Iterator[list[TrainSpec]]:
        for study in self._studies:
            self._reproduce(study.data, run_stage)
            stale = []
            for spec in study.train:
                if self._must_run(spec):
                    parts = parts_to_train(spec)
                    self._training[spec.address] = len(parts)
                    self._commit_if_trained(spec.address)
                    stale += parts
            self._unfinished.append(study)
            self._finish_studies()
            yield stale

    def _commit_if_trained(self, address: str) -> None:
        if not self._training[address]:
            self._pipeline.commit(address)
            del self._training[address]

    def _finish_studies(self, has_workers: bool = False) -> None:
        """A study that may add replicates waits until all other training has ended."""
        while self._unfinished and not any(spec.address in self._training for spec in self._unfinished[0].train):
            if (settle := self._unfinished[0].settle) and settle.tasks and not has_workers:
                return
            study = self._unfinished.popleft()
            if settle:
                self._reproduce(settle, run_stage)
            self._reproduce(study.evaluate, run_stage)
            show_study(study.data.name)
            self._reproduce(study.report, self._report_and_start_tracking)
            show_outputs(study.data.name)
            try:
                # Even a current stage syncs, since DVC cannot see what was deleted within MLflow.
                if not self._reproduce(study.track, self._in_tracker):
                    self._in_tracker(study.track)
            except TrackingError as error:
                self.tracking_error = error
            self._pipeline.record()
            outputs = [RUNS / study.data.name, *(output for spec in study.stages for output in outputs_of(spec))]
            self.stamps |= stamps_of(outputs, recursive=True)

    def _report_and_start_tracking(self, spec: Stage) -> None:
        started = self._tracker.submit(_start_tracking, spec.name)
        run_stage(spec)
        started.result()

    def _in_tracker(self, spec: Stage) -> None:
        self._tracker.submit(run_stage, spec).result()

    def _reproduce(self, spec: Stage, run: Callable[[Stage], None]) -> bool:
        if must_run := self._must_run(spec):
            run(spec)
            self._pipeline.commit(spec.address)
        return must_run

    def _must_run(self, spec: Stage) -> bool:
        if self._pipeline.is_current(spec.address):
            return False
        restored = not has_upgraded_library(spec) and self._pipeline.restore(spec.address)
        say(f"Restored '{spec.address}' from the run cache" if restored else f"Running stage '{spec.address}'", "dim")
        return not restored
