"""`plan`: write a file for each stage, and clear away what the params no longer name."""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from nofluke.config.folders import PLAN, RESULTS, RUNS, SCRATCH
from nofluke.config.params import PARAMS_FILE, Params, read_params
from nofluke.console import say
from nofluke.engine.plan.catalog import MODELS, TASKS
from nofluke.engine.plan.code import NO_CODE, Code
from nofluke.engine.plan.planner import TaskPlan
from nofluke.engine.plan.specs import TrainSpec
from nofluke.engine.plan.variants import resolve_task
from nofluke.engine.try_out import confirm, has_users_metrics, suspects, worth_trying
from nofluke.errors import UserError
from nofluke.project.fingerprints.sources import Sources
from nofluke.project.isolation import apart
from nofluke.project.plan import Plan, make_plan, stages_of
from nofluke.project.staleness import has_run, has_upgraded_library, require_unchanged
from nofluke.project.storage.dvc_files import LOCK_FILE, keep_up_pipeline, locked_stages, unlock
from nofluke.project.storage.outputs import outputs_of
from nofluke.project.storage.ownership import refuse_foreign, remove_own, writing
from nofluke.project.storage.runs import is_run


def write_plan(params: Params, study: str | None = None) -> Plan:
    """Plan every study. What is about to be trained, in one `study` or in all, is also tried on a few rows."""
    locked = locked_stages()
    (plan, failed), _ = apart(_import_libraries(params), _plan_and_try, params, locked or {}, study)
    for task, suspect in failed:  # another variant's import may have been the cause, so each is tried alone
        apart(Code.of_all([task.evaluate.code, (suspect or task.data).code]), confirm, task, suspect)
    planned = {spec.address for spec in stages_of(plan)}
    gone = {name: stage for name, stage in (locked or {}).items() if name not in planned}
    leftovers = _leftovers(plan, gone)
    refuse_foreign([PLAN, *(output for spec in stages_of(plan) for output in outputs_of(spec)), *leftovers])
    with writing(PLAN) as draft:
        for spec in stages_of(plan):
            path = draft / spec.path.relative_to(PLAN)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(spec.encode())
    files = {file for spec in stages_of(plan) for file in spec.code.project}
    keep_up_pipeline(files, settles=any(study.settle for study in plan.values()))
    if locked is None and LOCK_FILE.exists():
        # DVC would refuse it, and its run cache restores whatever had finished.
        moved = LOCK_FILE.replace(SCRATCH / LOCK_FILE)
        say(f"{LOCK_FILE} is damaged or in conflict, and has been moved to {moved}.")
    _prune(gone, leftovers)
    # DVC sees only the specs, and runs a stage whose output is missing.
    remove_own(*(outputs_of(stage)[0] for stage in stages_of(plan) if has_upgraded_library(stage)))
    verify(params, plan)
    return plan


def verify(params: Params, plan: Plan) -> None:
    """Refuse a plan whose params or code have changed since it was made."""
    require_unchanged(Code.of_all([spec.code for spec in stages_of(plan)]))
    if read_params() != params:
        raise UserError(f"{PARAMS_FILE} changed during the run: run again")


def _plan_and_try(
    params: Params, locked: dict[str, Any], chosen: str | None
) -> tuple[Plan, list[tuple[TaskPlan, TrainSpec | None]]]:
    plan, failed = make_plan(params), []
    studies = [plan[name] for name in params.studies_named(chosen)]
    untrained = {stage.name for study in studies for stage in study.train if not has_run(stage, locked)}
    for task in (task for study in studies for task in study.tasks):
        own = [spec for spec in task.train if spec.name in untrained]
        if own and (len(untrained) > 1 or has_users_metrics(task)):
            failed += [(task, spec) for spec in suspects(task, worth_trying(task, own))]
    return plan, failed


def _import_libraries(params: Params) -> Code:
    """Load here what every later process will need, but nothing of the user's. Return the params' code."""
    paths, code = list(_import_paths(params.model_dump())), NO_CODE
    with suppress(UserError, ValueError):  # planning says what is wrong, and where
        code = Sources().fingerprint(paths)
        for model in {variant.model for variant in params.variants.values()} & MODELS.keys():
            MODELS[str(model)]()
        for study in params.studies.values():
            if study.data.get("task") in TASKS and not any(_import_paths(study.data)):
                resolve_task(study.data, study)  # which reads a table, and keeps it
    return code.model_copy(update={"imports": paths})


def _import_paths(settings: Any) -> Iterator[str]:
    if isinstance(settings, dict | list):
        for value in settings.values() if isinstance(settings, dict) else settings:
            yield from _import_paths(value)
    elif isinstance(settings, str) and re.fullmatch(r"(.+\.py|[\w.]+):\w+", settings):
        yield settings


def _leftovers(plan: Plan, gone: dict[str, Any]) -> list[Path]:
    """The outputs of stages that the params no longer name."""
    stages = [stage for name, stage in gone.items() if not name.startswith("track@")]
    locked = [Path(output["path"]) for stage in stages for output in stage["outs"]]
    # Evaluation depends on a study's whole folder of runs, and git leaves these behind on another branch.
    trained = {RUNS / spec.study / spec.name for study in plan.values() for spec in study.train}
    orphans = [
        folder for folder in sorted(set(RUNS.glob("*/*")) - trained) if any(map(is_run, [folder, *folder.glob("*")]))
    ]
    return list(dict.fromkeys([*(output for output in locked if Path.cwd() in output.resolve().parents), *orphans]))


def _prune(gone: dict[str, Any], leftovers: list[Path]) -> None:
    remove_own(*leftovers)
    if gone:
        unlock(list(gone))
    for study in (name.removeprefix("evaluate@") for name in gone if name.startswith("evaluate@")):
        for folder in (RUNS / study, RESULTS / study):
            with suppress(OSError):  # unless it is empty, it holds something of the user's
                folder.rmdir()
