"""`plan`: write a file for each unit of work, and clear away what the params no longer name."""

from collections import ChainMap
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from nofluke.config.params import PARAMS_FILE, Params, read_params, to_yaml
from nofluke.config.plan import Plan, make_plan
from nofluke.config.sources import Code
from nofluke.config.units import PLAN_FOLDER
from nofluke.errors import UserError
from nofluke.storage.files import RESULTS, RUNS, publish, remove, replacing

PIPELINE_FILE, LOCK_FILE = Path("dvc.yaml"), Path("dvc.lock")
_STAGES = ("data", "train", "evaluate", "report", "track")
# The plan watches these if they exist, and any other file that a unit uses.
_ALWAYS_WATCHED = ("requirements.txt", "src")


def write_plan(params: Params) -> Plan:
    plan = make_plan(params)
    units = [unit for study in plan.values() for unit in study.units]
    with replacing(PLAN_FOLDER) as draft:
        for unit in units:
            path = draft / unit.path.relative_to(PLAN_FOLDER)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(unit.encode())
    _edit(
        PIPELINE_FILE,
        lambda pipeline: _watch(pipeline, {file for unit in units for file in unit.code.project}),
    )
    _prune(plan)
    verify(params, plan)
    return plan


def verify(params: Params, plan: Plan) -> None:
    """Refuse a plan whose params or code have changed since it was made."""
    codes = [unit.code for study in plan.values() for unit in study.units]
    Code(**{part: dict(ChainMap(*(getattr(code, part) for code in codes))) for part in Code.model_fields}).verify()
    if read_params() != params:
        raise UserError(f"{PARAMS_FILE} changed during the run: run again")


def locked_stages() -> dict[str, Any]:
    """None, if the lock file is missing, cut short or in conflict."""
    try:
        stages = YAML(typ="safe").load(LOCK_FILE)["stages"]
        whole = all("size" in stage["outs"][-1] for name, stage in stages.items() if name.partition("@")[0] in _STAGES)
    except (OSError, YAMLError, AttributeError, LookupError, TypeError):
        return {}
    return stages if whole else {}


def _watch(pipeline: Any, files: set[str]) -> bool:
    """List the user's files among the plan's dependencies, so that plain `dvc repro` sees their edits."""
    watched = [name for name in _ALWAYS_WATCHED if Path(name).exists()]
    watched += sorted(file for file in files if Path(file).parts[0] not in watched)
    stage = pipeline["stages"]["plan"]
    if list(stage.get("deps", [])) == watched:
        return False
    stage["deps"] = watched
    return True


def _prune(plan: Plan) -> None:
    planned = {unit.address for study in plan.values() for unit in study.units}
    locked = locked_stages()
    if not locked:
        remove(LOCK_FILE)  # DVC would refuse a damaged one, and its run cache restores what had finished
    gone = [name for name in locked if name.partition("@")[0] in _STAGES and "@" in name and name not in planned]
    for name in gone:
        for output in locked[name].get("outs", []):
            if Path(output["path"]).resolve().is_relative_to(Path.cwd().resolve()):
                remove(Path(output["path"]))
    if gone:
        _edit(LOCK_FILE, lambda lock: all([lock["stages"].pop(name) for name in gone]))  # noqa: C419

    # Evaluation depends on a study's whole folder of runs, and git leaves these behind on another branch.
    trained = {RUNS / unit.study / unit.name for study in plan.values() for unit in study.train}
    for about in RUNS.glob("*/*/about.json"):
        if about.parent not in trained:
            remove(about.parent)
    for name in gone:
        for folder in (RUNS / name.partition("@")[2], RESULTS / name.partition("@")[2]):
            if folder.is_dir() and not any(folder.iterdir()):
                folder.rmdir()


def _edit(path: Path, change: Callable[[Any], bool]) -> None:
    """Rewrite a YAML file, comments and all, if `change` says that it changed anything."""
    content = YAML().load(path)
    if change(content):
        publish(path, to_yaml(content))
