"""`plan`: write a file for each unit of work, and clear away what the params no longer name."""

from collections import ChainMap
from contextlib import suppress
from pathlib import Path

from nofluke.config.code import Code
from nofluke.config.params import PARAMS_FILE, Params, read_params
from nofluke.config.units import PLAN_FOLDER
from nofluke.console import say
from nofluke.errors import UserError
from nofluke.planning.plan import Plan, make_plan, units_of
from nofluke.storage.dvc_files import LOCK_FILE, locked_stages, unlock, watch
from nofluke.storage.files import RESULTS, RUNS, SCRATCH, remove, replacing
from nofluke.storage.runs import is_run


def write_plan(params: Params) -> Plan:
    plan = make_plan(params)
    with replacing(PLAN_FOLDER) as draft:
        for unit in units_of(plan):
            path = draft / unit.path.relative_to(PLAN_FOLDER)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(unit.encode())
    watch({file for unit in units_of(plan) for file in unit.code.project})
    _prune(plan)
    verify(params, plan)
    return plan


def verify(params: Params, plan: Plan) -> None:
    """Refuse a plan whose params or code have changed since it was made."""
    codes = [unit.code for unit in units_of(plan)]
    Code(**{part: dict(ChainMap(*(getattr(code, part) for code in codes))) for part in Code.model_fields}).verify()
    if read_params() != params:
        raise UserError(f"{PARAMS_FILE} changed during the run: run again")


def _prune(plan: Plan) -> None:
    locked = locked_stages()
    if locked is None and LOCK_FILE.exists():
        # DVC would refuse it, and its run cache restores whatever had finished.
        say(f"{LOCK_FILE} is damaged or in conflict, and has been moved to {LOCK_FILE.replace(SCRATCH / LOCK_FILE)}.")
    planned = {unit.address for unit in units_of(plan)}
    gone = {name: stage for name, stage in (locked or {}).items() if name not in planned}
    for output in (Path(each["path"]) for stage in gone.values() for each in stage["outs"]):
        if Path.cwd().resolve() in output.resolve().parents:
            remove(output)
    if gone:
        unlock(list(gone))

    # Evaluation depends on a study's whole folder of runs, and git leaves these behind on another branch.
    trained = {RUNS / unit.study / unit.name for study in plan.values() for unit in study.train}
    for folder in set(RUNS.glob("*/*")) - trained:
        if is_run(folder):
            remove(folder)
    for study in (name.removeprefix("evaluate@") for name in gone if name.startswith("evaluate@")):
        for folder in (RUNS / study, RESULTS / study):
            with suppress(OSError):  # unless it is empty, it holds something of the user's
                folder.rmdir()
