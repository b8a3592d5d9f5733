"""The little of dvc.yaml and dvc.lock that nofluke reads or keeps up, without importing DVC."""

import uuid
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap, CommentedSeq
from ruamel.yaml.error import YAMLError

from nofluke.config.folders import LOOKS
from nofluke.config.params import to_yaml
from nofluke.errors import UserError
from nofluke.project.storage.files import publish

PIPELINE_FILE, LOCK_FILE = Path("dvc.yaml"), Path("dvc.lock")
_REPEATED = ("data", "train", "settle", "evaluate", "report", "track")
_ALWAYS_WATCHED = ("requirements.txt", "src/")  # where they exist
_SETTLE_COMMAND, _SETTLE_OUTPUT = "nofluke stage settle ${key}", f"{LOOKS.as_posix()}/${{key}}"


def keep_up_pipeline(files: set[str], settles: bool) -> None:
    """List the user's files among the plan's dependencies, so that plain `dvc repro` sees their edits.

    It also gives the project its identity, and keeps DVC from deleting outputs before a stage runs.
    With `settles`, it adds the stage that `max_replicates` needs, which other projects are spared.
    """
    pipeline = YAML().load(PIPELINE_FILE)
    before, plan = to_yaml(pipeline), pipeline["stages"]["plan"]
    always = [name for name in _ALWAYS_WATCHED if Path(name).exists()]
    folders = [name for name in (*always, *files) if name.endswith("/")]
    listed = [
        name for name in sorted(files) if name not in always and not any(_covers(folder, name) for folder in folders)
    ]
    if plan.get("deps") != (watched := [name.rstrip("/") for name in (*always, *listed)]):
        plan["deps"] = watched
    plan.setdefault("meta", {}).setdefault("project", new_project_id())
    if settles and not has_settle_stage():
        _add_settle_stage(pipeline["stages"])
    for stage in (plan, *(pipeline["stages"][name]["do"] for name in _REPEATED if name in pipeline["stages"])):
        for kind in stage.keys() & {"outs", "metrics", "plots"}:
            for place in range(len(stage[kind])):
                _make_persistent(stage[kind], place)
    if to_yaml(pipeline) != before:
        publish(PIPELINE_FILE, to_yaml(pipeline))


def has_settle_stage() -> bool:
    return PIPELINE_FILE.is_file() and _SETTLE_COMMAND in PIPELINE_FILE.read_text("utf-8")


def new_project_id() -> str:
    return str(uuid.uuid4())


def project_id() -> str | None:
    """The same in every clone of a project, wherever it lies."""
    return YAML(typ="safe").load(PIPELINE_FILE)["stages"]["plan"].get("meta", {}).get("project")


def locked_stages() -> dict[str, Any] | None:
    """The entries of studies and variants. None if the lock file is missing, cut short or in conflict."""
    try:
        stages = YAML(typ="safe").load(LOCK_FILE)["stages"]
        ours = {name: stage for name, stage in stages.items() if name.partition("@")[0] in _REPEATED and "@" in name}
        whole = all(stage["outs"][-1]["size"] >= 0 for name, stage in stages.items() if name in ours or name == "plan")
    except OSError, YAMLError, AttributeError, LookupError, TypeError:
        return None
    return ours if whole else None


def unlock(names: list[str]) -> None:
    lock = YAML().load(LOCK_FILE)
    for name in names:
        del lock["stages"][name]
    publish(LOCK_FILE, to_yaml(lock))


def _add_settle_stage(stages: Any) -> None:
    if "settle" in stages:
        raise UserError(f"`max_replicates` needs a stage named settle, so give yours in {PIPELINE_FILE} another name")
    dependencies = ["plan/settle/${key}.json", "data/generated/${key}", "runs/${key}"]
    stage = CommentedMap(cmd=_SETTLE_COMMAND, deps=dependencies, outs=CommentedSeq([_SETTLE_OUTPUT]))
    stages.insert(list(stages).index("evaluate"), "settle", CommentedMap(foreach="${studies}", do=stage))
    stages.yaml_set_comment_before_after_key("evaluate", before="\n")
    stages["evaluate"]["do"]["deps"].append(_SETTLE_OUTPUT)


def _covers(folder: str, name: str) -> bool:
    """DVC hashes a folder's files, but does not follow links to other folders."""
    if name == folder or not name.startswith(folder):
        return False
    return (
        Path(name).parent.resolve() == Path(folder).resolve() / Path(name).relative_to(folder).parent
        and name[-1] != "/"
    )


def _make_persistent(outputs: Any, place: int) -> None:
    if isinstance(path := outputs[place], str):
        outputs[place] = CommentedMap({path: CommentedMap()})
        outputs[place][path].fa.set_flow_style()
        if following := outputs.ca.items.pop(place, None):  # a comment or a blank line, which has to stay after it
            outputs[place].ca.items[path] = [None, None, following[0], None]
    next(iter(outputs[place].values()))["persist"] = True
