"""Know at once that a run has nothing to do, because no file that the last one depended on has been touched.

As in git's index, a file's size and times stand for its contents. Any doubt leads to a full run, which asks DVC.
"""

import json
import os
import sys
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from nofluke.config.folders import SCRATCH
from nofluke.config.imports import named_files
from nofluke.config.params import Params

_FILE = SCRATCH / "stamps.json"
Stamps = dict[str, list[int] | None]


def stamps_of(paths: Iterable[Path], recursive: bool = False) -> Stamps:
    """Take the size and times of each path. A folder's change when a file appears in it or leaves it."""
    names = [str(path) for path in paths]
    for top in list(names) if recursive else ():
        for folder, folders, files in os.walk(top):
            folders[:] = [folder for folder in folders if folder != "__pycache__"]
            names += [f"{folder}{os.sep}{name}" for name in (*folders, *files)]
    return {name: _stamp(name) for name in names}


def is_untouched(params: Params, study: str | None) -> bool:
    """Whether nothing has been touched since the last run of this study, or of the whole pipeline."""
    with suppress(OSError, ValueError, LookupError):
        last = json.loads(_FILE.read_bytes())
        covered = study in last["studies"] if study else last["whole_pipeline"]
        same = covered and last["environment"] == _environment(params)
        return same and all(_stamp(name) == was for name, was in last["stamps"].items())
    return False


def forget_stamps() -> None:
    _FILE.unlink(missing_ok=True)


def record_stamps(params: Params, studies: list[str], whole_pipeline: bool, stamps: Stamps) -> None:
    """Note what a finished run depended on, unless MLflow's store is the user's own, which may change unseen."""
    if not os.environ.get("MLFLOW_TRACKING_URI"):
        covered = {"studies": studies, "whole_pipeline": whole_pipeline}
        _FILE.write_text(json.dumps({"environment": _environment(params), **covered, "stamps": stamps}))


def _environment(params: Params) -> list[object]:
    """What decides, besides files, which files a run depends on."""
    paths = [os.environ.get(name) for name in ("PYTHONPATH", "MLFLOW_TRACKING_URI", "DVC_ROOT")]
    return [str(Path.cwd()), sys.prefix, sys.version, __file__, *paths, named_files(params.model_dump())]


def _stamp(name: str) -> list[int] | None:
    try:
        found = os.stat(name)  # noqa: PTH116
    except OSError:
        return None
    return [found.st_size, found.st_mtime_ns, found.st_ctime_ns, found.st_ino]
