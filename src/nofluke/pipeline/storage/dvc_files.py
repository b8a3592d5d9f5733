"""The little of dvc.yaml and dvc.lock that nofluke reads or keeps up, without importing DVC."""

from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from nofluke.config.params import to_yaml
from nofluke.pipeline.storage.files import publish

PIPELINE_FILE, LOCK_FILE = Path("dvc.yaml"), Path("dvc.lock")
_REPEATED = tuple(f"{kind}@" for kind in ("data", "train", "evaluate", "report", "track"))
_ALWAYS_WATCHED = ("requirements.txt", "src")  # where they exist


def watch(files: set[str]) -> None:
    """List the user's files among the plan's dependencies, so that plain `dvc repro` sees their edits."""
    watched = [name for name in _ALWAYS_WATCHED if Path(name).exists()]
    watched += sorted(file for file in files if Path(file).parts[0] not in watched)
    pipeline = YAML().load(PIPELINE_FILE)
    if pipeline["stages"]["plan"].get("deps") != watched:
        pipeline["stages"]["plan"]["deps"] = watched
        publish(PIPELINE_FILE, to_yaml(pipeline))


def locked_stages() -> dict[str, Any] | None:
    """The entries of studies and variants. None if the lock file is missing, cut short or in conflict."""
    try:
        stages = YAML(typ="safe").load(LOCK_FILE)["stages"]
        whole = all(
            stage["outs"][-1]["size"] >= 0 for name, stage in stages.items() if name.startswith(("plan", *_REPEATED))
        )
    except (OSError, YAMLError, AttributeError, LookupError, TypeError):
        return None
    return {name: stage for name, stage in stages.items() if name.startswith(_REPEATED)} if whole else None


def unlock(names: list[str]) -> None:
    lock = YAML().load(LOCK_FILE)
    for name in names:
        del lock["stages"][name]
    publish(LOCK_FILE, to_yaml(lock))
