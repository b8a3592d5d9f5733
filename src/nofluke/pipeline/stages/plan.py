"""`plan`: write a file for each stage spec, and clear away what the params no longer name."""

from collections import ChainMap
from contextlib import suppress
from pathlib import Path

from nofluke.config.params import PARAMS_FILE, Params, read_params
from nofluke.console import say
from nofluke.errors import UserError
from nofluke.pipeline.storage.dvc_files import LOCK_FILE, locked_stages, unlock, watch
from nofluke.pipeline.storage.files import RESULTS, RUNS, SCRATCH, remove, replacing
from nofluke.pipeline.storage.runs import is_run
from nofluke.plan.code import Code
from nofluke.plan.planner import Plan, make_plan, specs_of
from nofluke.plan.specs import PLAN_FOLDER


def write_plan(params: Params) -> Plan:
    plan = make_plan(params)
    with replacing(PLAN_FOLDER) as draft:
        for spec in specs_of(plan):
            path = draft / spec.path.relative_to(PLAN_FOLDER)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(spec.encode())
    watch({file for spec in specs_of(plan) for file in spec.code.project})
    _prune(plan)
    verify(params, plan)
    return plan


def verify(params: Params, plan: Plan) -> None:
    """Refuse a plan whose params or code have changed since it was made."""
    codes = [spec.code for spec in specs_of(plan)]
    Code(**{part: dict(ChainMap(*(getattr(code, part) for code in codes))) for part in Code.model_fields}).verify()
    if read_params() != params:
        raise UserError(f"{PARAMS_FILE} changed during the run: run again")


def _prune(plan: Plan) -> None:
    locked = locked_stages()
    if locked is None and LOCK_FILE.exists():
        # DVC would refuse it, and its run cache restores whatever had finished.
        say(f"{LOCK_FILE} is damaged or in conflict, and has been moved to {LOCK_FILE.replace(SCRATCH / LOCK_FILE)}.")
    planned = {spec.address for spec in specs_of(plan)}
    gone = {name: stage for name, stage in (locked or {}).items() if name not in planned}
    for output in (Path(each["path"]) for stage in gone.values() for each in stage["outs"]):
        if Path.cwd().resolve() in output.resolve().parents:
            remove(output)
    if gone:
        unlock(list(gone))

    # Evaluation depends on a study's whole folder of runs, and git leaves these behind on another branch.
    trained = {RUNS / spec.study / spec.name for study in plan.values() for spec in study.train}
    for folder in set(RUNS.glob("*/*")) - trained:
        if is_run(folder):
            remove(folder)
    for study in (name.removeprefix("evaluate@") for name in gone if name.startswith("evaluate@")):
        for folder in (RUNS / study, RESULTS / study):
            with suppress(OSError):  # unless it is empty, it holds something of the user's
                folder.rmdir()
