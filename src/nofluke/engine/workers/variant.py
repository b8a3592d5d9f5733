"""A variant while it is being trained: which replicates it asks for, and what has come back."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Protocol

from nofluke.data.rows import Splits, attach
from nofluke.engine.datasets import Dataset
from nofluke.engine.plan.catalog import race_rounds
from nofluke.engine.plan.specs import FIRST_RACED, TrainSpec
from nofluke.engine.runs import Cost, Outcome, Run, RunRecord
from nofluke.engine.workers.local import Turn
from nofluke.engine.workers.shared_files import Ledger
from nofluke.engine.workers.work_items import WorkItem
from nofluke.models.programs.program import require_scores

Round = Mapping[int, Sequence[int]]  # the replicates to train, by trial


class Cache(Protocol):
    """Outcomes that outlive a run, as one variant sees them."""

    def get(self, trial: int, replicate: int) -> Outcome | None: ...

    def put(self, trial: int, replicate: int, outcome: Outcome) -> None: ...


class VariantInTraining(Run):
    def __init__(self, spec: TrainSpec, data: Dataset, cache: Cache | None) -> None:
        self.spec, self.data, self._cache = spec, data, cache
        self.about = RunRecord(spec=spec, fingerprint=spec.fingerprint, data=data.about.digests, costs=[])
        self.outcomes: dict[tuple[int, int], Outcome] = {}  # by trial and replicate, without their arrays
        self.must_report: str | None = None  # a score, whose absence is then an error at once
        self.reused = 0
        self.worked = 0.0  # the seconds that this run has spent on it, in any process
        self._apart: set[str] = set()  # the forms of the trials whose replicates gain nothing from a group

    @abstractmethod
    def keep(self, trial: int, replicate: int, arrays: bytes) -> None:
        """Make an outcome's arrays readable through `arrays`."""

    def rounds(self) -> Iterator[Round]:
        """Ask for work, a round at a time. It goes on only once a round's outcomes can be read."""
        if self.spec.race:
            yield from race_rounds(self.spec, self)
        else:
            yield dict.fromkeys(range(len(self.spec.trials)), range(self.spec.replicates))

    def finish(self) -> None:
        """Complete the record, after the last round."""
        by_trial: list[list[Outcome]] = [[] for _ in self.spec.trials]
        for (trial, _), outcome in self.outcomes.items():
            by_trial[trial].append(outcome)
        self.about.costs = list(map(_cost, by_trial))

    def missing(self, trial: int, replicates: Iterable[int]) -> list[int]:
        """Take what the cache has of these replicates, and return those that are left to train."""
        left = []
        for replicate in replicates:
            if (trial, replicate) in self.outcomes:
                continue
            if outcome := self._cache and self._cache.get(trial, replicate):
                self._add(trial, replicate, outcome)
                self.reused += 1
            else:
                left.append(replicate)
        return left

    def group_size(self, trial: int) -> int:
        """How many replicates make an item. They are fewer where each has many rows, to bound a worker's memory."""
        settings = self.spec.trials[trial]
        most_values = 2**28 if settings.training.device == "cuda" else 2**24
        return 1 if settings.form in self._apart else max(1, min(settings.group, most_values // self.values(trial)))

    def values(self, trial: int) -> int:
        """About how many numbers one replicate's rows hold."""
        return max(1, self.spec.trials[trial].values or self._values_in_dataset)

    def item(self, trial: int, replicates: Sequence[int], ledger: Ledger, group: int = 0) -> WorkItem:
        has_own_rows = self.spec.trials[trial].data_config
        splits = {replicate: {} if has_own_rows else self._rows(replicate) for replicate in replicates}
        return WorkItem(self.spec, trial, self.data.metadata, splits, ledger, group)

    def store(self, trial: int, turn: Turn) -> None:
        self.worked += turn.seconds
        if turn.apart:
            self._apart.add(self.spec.trials[trial].form)
        for (index, replicate), trained in turn.outcomes.items():
            outcome = replace(trained, seconds=turn.seconds / len(turn.outcomes), loaded=turn.loaded)
            if self._cache:
                self._cache.put(index, replicate, outcome)
            self._add(index, replicate, outcome)
            if self.must_report:
                require_scores(self.spec.name, self.arrays(index, replicate, "scores"), {self.must_report})

    def seconds(self) -> float:
        """What all its replicates took to train, whenever that was."""
        return sum(outcome.seconds for outcome in self.outcomes.values())

    def summary(self) -> str:
        trials = f"{len(self.spec.trials)} settings of " if len(self.spec.trials) > 1 else ""
        size = f"{trials}{self.spec.replicates} replicates"
        if self.spec.race:
            raced = sum(replicate >= FIRST_RACED for _, replicate in self.outcomes)
            size = f"{len(self.spec.trials)} trials raced in {raced} runs, then {self.spec.replicates} replicates"
        if self.reused == len(self.outcomes):
            return f"{size}, all trained before"
        reused = f" ({self.reused} trained before)" if self.reused else ""
        return f"{size}{reused} in {self.worked:.1f} core-seconds, {_cost(list(self.outcomes.values())).method}"

    def _add(self, trial: int, replicate: int, outcome: Outcome) -> None:
        self.keep(trial, replicate, outcome.arrays)
        self.outcomes[trial, replicate] = replace(outcome, arrays=b"")

    def _rows(self, replicate: int) -> Splits:
        """A race's replicates have the one fixed split, or else draw their own rows."""
        if replicate >= FIRST_RACED and self.data.metadata.design != "fixed":
            return {}
        return attach(self.data.splits(replicate if replicate < FIRST_RACED else 0), self.data.table)

    @cached_property
    def _values_in_dataset(self) -> int:
        sets = self._rows(self.spec.replicates - 1).values()  # a rolling origin's last has the most
        return sum((rows.inputs if rows.table is None else rows.table).size + rows.targets.size for rows in sets)


def _cost(outcomes: list[Outcome]) -> Cost:
    steps = [outcome.steps for outcome in outcomes if outcome.steps is not None]
    return Cost(
        parameters=max((outcome.parameters or 0 for outcome in outcomes), default=0) or None,
        steps=round(sum(steps) / len(steps)) if steps else None,
        method=" or ".join(sorted({method for outcome in outcomes for method in outcome.methods})),
    )
