"""DVC's bookkeeping for stages that `nofluke run` executes itself. Only this module imports DVC.

It takes the steps of `dvc repro`, but splits them around the work, so that stages can overlap.
"""

import json
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from dvc.config import Config
from dvc.exceptions import DvcException
from dvc.repo import Repo, lock_repo
from dvc.stage.cache import RunCacheNotFoundError
from dvc.stage.serialize import to_lockfile
from dvc.utils.serialize import modify_yaml

from nofluke.errors import UserError
from nofluke.project.storage.dvc_files import LOCK_FILE
from nofluke.project.storage.git import git
from nofluke.project.storage.ownership import refuse_foreign, remove_own


class Pipeline:
    def __init__(self, repo: Any) -> None:
        self._repo = repo
        self._stages = {stage.addressing: stage for stage in repo.index.stages}
        self._unrecorded: list[Any] = []

    def is_current(self, address: str) -> bool:
        if address not in self._stages:
            raise UserError(f"dvc.yaml has no stage {address}")
        stage = self._stages[address]
        return stage.frozen or not stage.changed()

    def is_current_but_for(self, address: str, dependency: str) -> bool:
        """Whether a stage's outputs and all its other dependencies are as dvc.lock has them."""
        stage = self._stages[address]
        return not stage.changed_outs() and not any(dep.status() for dep in stage.deps if dep.def_path != dependency)

    def restore(self, address: str) -> bool:
        """Take a stage's outputs from DVC's run cache, if it has them."""
        stage = self._stages[address]
        if not _cacheable(stage):
            return False
        outputs = [Path(output.def_path) for output in stage.outs]
        refuse_foreign(outputs)
        if not stage.deps_cached():  # a dry run would otherwise look up the hashes in dvc.lock
            stage.save_deps()
            for output in stage.outs:
                output.clear()
        try:
            with _in_run_cache(stage):
                self._repo.stage_cache.restore(stage, dry=True)  # the last good outputs stay unless this finds others
                remove_own(*outputs)
                self._repo.stage_cache.restore(stage)
        except RunCacheNotFoundError:
            return False
        self.commit(address)
        return True

    def commit(self, address: str) -> None:
        """Cache a stage's outputs. From here on they outlive any interruption."""
        stage = self._stages[address]
        stage.save(run_cache=False)
        stage.commit()
        if _cacheable(stage):
            with _in_run_cache(stage):
                self._repo.stage_cache.save(stage)
        self._unrecorded.append(stage)

    def record(self) -> None:
        """Write dvc.lock, which is slow enough to do for many stages at once."""
        if not self._unrecorded:
            return
        with modify_yaml(LOCK_FILE) as lock:
            lock["schema"] = "2.0"
            entries = {**lock.get("stages", {})}
            for stage in self._unrecorded:
                entries |= to_lockfile(stage)
            # In dvc.yaml's order, whichever finished first.
            lock["stages"] = {name: entries[name] for name in self._stages if name in entries} | entries
        self._unrecorded = []

    def others(self, ours: set[str]) -> list[str]:
        """Stages that people have added to dvc.yaml."""
        return [address for address in self._stages if address not in ours]

    def reproduce(self, addresses: list[str]) -> None:
        logging.getLogger("dvc").setLevel(logging.INFO)
        self._repo.reproduce(addresses)


def _cacheable(stage: Any) -> bool:
    return all(out.use_cache for out in stage.outs)


@contextmanager
def _in_run_cache(stage: Any) -> Iterator[None]:
    """Outputs persist only so that DVC never deletes them, but that also bars them from its run cache."""
    persistent = [output for output in stage.outs if output.persist]
    for output in persistent:
        output.persist = False
    try:
        yield
    finally:
        for output in persistent:
            output.persist = True


def _clear_damaged_locks(repo: Any) -> None:
    """Remove DVC's list of locked paths if a kill left it half written.

    We hold the repository's lock, so it is unused.
    """
    listing = Path(repo.tmp_dir, "rwlock")
    try:
        json.loads(listing.read_bytes())
    except OSError, ValueError:
        listing.unlink(missing_ok=True)


def configure_dvc() -> None:
    """Tell DVC whether git is at hand. A folder that git ignores is as good as outside it."""
    without_git = git("rev-parse", "--git-dir") is None or git("check-ignore", "--quiet", "dvc.yaml") is not None
    config = Config(str(Path(".dvc").resolve()))
    if config["core"].get("no_scm", False) != without_git:
        with config.edit("local") as local:
            local["core"]["no_scm"] = without_git


@contextmanager
def open_pipeline() -> Iterator[Pipeline]:
    for name in ("dvc", "dvc_data", "dvc_objects"):
        logging.getLogger(name).setLevel(logging.CRITICAL)
    try:
        configure_dvc()
        with Repo() as repo, lock_repo(repo):
            _clear_damaged_locks(repo)
            pipeline = Pipeline(repo)
            try:
                yield pipeline
            finally:
                pipeline.record()
    except DvcException as error:
        raise UserError(f"DVC: {error}" + (f": {error.__cause__}" if error.__cause__ else "")) from None
