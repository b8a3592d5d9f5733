"""`train@<variant>`: train the replicates that the cache lacks, and assemble the variant's folder from it."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cache, lru_cache
from pathlib import Path

from nofluke.config.folders import DATA, SCRATCH
from nofluke.config.params import suite_and_task
from nofluke.console import say
from nofluke.data.rows import Array
from nofluke.engine.encoding import decode_by_kind
from nofluke.engine.plan.specs import TrainSpec
from nofluke.engine.workers.local import LocalWorkers, Turn, Workers, cores
from nofluke.engine.workers.scheduling import train_all
from nofluke.engine.workers.variant import VariantInTraining
from nofluke.errors import UserError
from nofluke.project.cluster import ClusterWorkers
from nofluke.project.fingerprints.libraries import with_requirements
from nofluke.project.fingerprints.loaded import as_installed, record_loaded
from nofluke.project.isolation import work
from nofluke.project.plan import EvaluateStage, TrainStage, read_stage
from nofluke.project.staleness import has_run, require_unchanged, why_run_is_stale
from nofluke.project.storage.datasets import StoredDataset
from nofluke.project.storage.dvc_files import locked_stages
from nofluke.project.storage.looks import later_rows_folder, later_run_folder
from nofluke.project.storage.ownership import keep_only, writing
from nofluke.project.storage.replicates import ReplicateCache, VariantCache
from nofluke.project.storage.runs import StoredRun, run_folder, write_run
from nofluke.project.storage.timings import record_seconds


def run(stage: TrainStage) -> None:
    """DVC calls a stage that is current only when it is told to with `--force`, and nothing is then reused."""
    parts = parts_to_train(stage)
    is_forced = not parts and has_run(stage, locked_stages() or {})
    variants = list(train_and_store([stage.parts if is_forced else parts], reuse=not is_forced))
    if all(variant.reused == len(variant.outcomes) for variant in variants):
        say(f"Restored '{stage.address}' from replicates that were trained before", "dim")


def parts_to_train(stage: TrainStage) -> list[TrainSpec]:
    """List the tasks on which a variant's run is missing or stale, and remove those of tasks that have gone."""
    keep_only(run_folder(stage.study, stage.name), [run_folder(part.study, part.name) for part in stage.parts])
    return [part for part in stage.parts if not _is_trained(part)]


def train_and_store(
    studies: Iterable[list[TrainSpec]], reuse: bool = True, is_later_look: bool = False
) -> Iterator[VariantInTraining]:
    # DVC runs an experiment in a copy of the project, and names the project itself in DVC_ROOT.
    shared = ReplicateCache(Path(os.environ.get("DVC_ROOT", "")) / SCRATCH / "replicates")

    def variants(specs: list[TrainSpec]) -> list[VariantInTraining]:
        dataset, reported_metric = cache(StoredDataset), cache(_reported_metric)
        with_requirements(name for spec in specs for name in spec.code.versions)  # once, and not in each worker
        started: list[VariantInTraining] = []
        for spec in specs:
            rows = later_rows_folder(spec.study) if is_later_look else DATA / spec.study
            folder = (later_run_folder if is_later_look else run_folder)(spec.study, spec.name)
            started.append(_StoredVariant(spec, dataset(rows), folder, shared, reuse))
            started[-1].must_report = reported_metric(spec.study)
        return started

    try:
        yield from train_all(map(variants, studies), _workers)
    finally:
        shared.trim()


def _reported_metric(study: str) -> str | None:
    stage = read_stage("evaluate", suite_and_task(study)[0])
    assert isinstance(stage, EvaluateStage)
    return next(part.reported_metric for part in stage.parts if part.name == study)


def _is_trained(spec: TrainSpec) -> bool:
    with suppress(UserError):
        run = StoredRun(run_folder(spec.study, spec.name))
        return not why_run_is_stale(run, spec.fingerprint, StoredDataset(DATA / spec.study)) and run.is_intact()
    return False


def _workers() -> Workers:
    address = os.environ.get("NOFLUKE_SCHEDULER")
    return ClusterWorkers(address) if address else LocalWorkers(cores(), work)


class _StoredVariant(VariantInTraining):
    """A variant whose arrays wait in the cache. Its folder appears only when the last of them is there."""

    def __init__(
        self, spec: TrainSpec, dataset: StoredDataset, folder: Path, shared: ReplicateCache, reuse: bool
    ) -> None:
        dataset.verify()
        self._stored = VariantCache(shared, spec, dataset, dataset.about.digests.__getitem__)
        super().__init__(spec, dataset, self._stored)
        self._dataset, self._folder, self._reuse = dataset, folder, reuse
        self._decoded = lru_cache(maxsize=1)(lambda *key: decode_by_kind(self._encoded(*key)))

    def missing(self, trial: int, replicates: Iterable[int]) -> list[int]:
        if self._reuse:
            return super().missing(trial, replicates)
        return [replicate for replicate in replicates if (trial, replicate) not in self.outcomes]

    def store(self, trial: int, turn: Turn) -> None:
        """Store a turn.

        A cluster's libraries are noted with the versions that they have here, where they are checked.
        """
        super().store(trial, replace(turn, loaded=as_installed(turn.loaded.versions)))

    def keep(self, trial: int, replicate: int, arrays: bytes) -> None:
        """The cache has them."""

    def arrays(self, trial: int, replicate: int, kind: str) -> dict[str, Array]:
        return self._decoded(trial, replicate).get(kind, {}) if (trial, replicate) in self.outcomes else {}

    def finish(self) -> None:
        super().finish()
        with writing(self._folder) as draft:
            write_run(draft, self.about, self.outcomes, self._encoded)
            require_unchanged(self.spec.code)
            self._dataset.verify()
            libraries = {name for outcome in self.outcomes.values() for name in outcome.loaded.versions}
            record_loaded(self.spec.fingerprint, libraries)
        record_seconds(self.spec.fingerprint, self.seconds())

    def _encoded(self, trial: int, replicate: int) -> bytes:
        if not (outcome := self._stored.get(trial, replicate)):
            raise UserError(f"the cache or a library changed while {self.spec.label} was being trained: run again")
        return outcome.arrays
