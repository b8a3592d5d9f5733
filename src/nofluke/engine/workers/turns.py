"""Commands whose reads cannot be watched take turns, until one is seen to save nothing under a fixed name."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock

from nofluke.config.folders import OUTPUT_FOLDERS
from nofluke.engine.workers.file_log import changed_at
from nofluke.engine.workers.shared_files import Ledger

_MOST_FOLDERS = 2000  # that are looked through, the shallowest first
_PIPELINES_OWN = {*map(str, OUTPUT_FOLDERS), "mlflow_store", "dvc.lock", "dvc.yaml"}


@contextmanager
def taking_turns(ledger: Ledger, owner: str, seed: int) -> Iterator[None]:
    """Variants share their seeds, so a name that holds the seed is safe only while no other has that seed."""
    saves_nothing = ledger.folder / f"{owner}.saves_nothing"
    with FileLock(ledger.folder / f"{seed}.lock"):
        if not saves_nothing.exists():
            with FileLock(ledger.folder / "turn.lock"):
                if not saves_nothing.exists():
                    before = _files()
                    yield
                    changed = {name for name, _ in _files().items() - before.items()}
                    own = {name for name in changed if str(seed) in name}
                    if changed <= own | {str(Path(name).parent) for name in own}:
                        saves_nothing.touch()
                    return
        yield


def _files() -> dict[str, int]:
    """When each file under the working directory last changed, and each folder, which shows a file that has gone."""
    found, folders = {}, [Path()]
    for place, folder in enumerate(folders):  # which grows as it goes
        if place == _MOST_FOLDERS:
            break
        for name in os.listdir(folder) if os.access(folder, os.R_OK) else ():  # noqa: PTH208
            path = folder / name
            if name in (".git", ".dvc", ".venv", "__pycache__") or str(path) in _PIPELINES_OWN:
                continue
            if path.is_dir():
                folders.append(path)
            else:
                found[str(path)] = changed_at(path)
        found[str(folder)] = changed_at(folder)
    return found
