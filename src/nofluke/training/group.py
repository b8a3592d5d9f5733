"""Train a job's replicates: compiled together where that is sure to be right, and otherwise by the plain loop."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property, lru_cache

import numpy as np
import torch
from torch import Tensor

from nofluke.compiler.errors import CannotCompile
from nofluke.compiler.record.snapshot import Snapshot
from nofluke.data.rows import Array, Rows
from nofluke.data.seeds import seed_libraries
from nofluke.errors import TrainApart
from nofluke.training.batches import Batch, Epoch
from nofluke.training.compiled import CompiledTrainer, Member
from nofluke.training.learner import COMPILED, History, Job, plain_loop
from nofluke.training.loop import Trainer, train
from nofluke.training.losses import selects_targets
from nofluke.training.optimizers import learning_rates
from nofluke.training.plain import PlainTrainer
from nofluke.training.rehearsal import Rehearsal, on_any_doubt
from nofluke.training.trainable import Trainable

Build = Callable[[int, str], Trainable]  # a fresh model for a place in the job, on a device


@lru_cache(maxsize=2)  # a worker alternates between two variants
def _first_rehearsals(cache_key: str) -> dict[object, Rehearsal]:
    """Kept for the recipe's later groups. As within a group, each replicate is still checked to fit it."""
    return {}


class Group:
    def __init__(self, job: Job, build: Build, cache_key: str) -> None:
        """Groups with the same `cache_key` build the same kind of model, and train it in the same way."""
        self._job, self._build = job, build
        self.trainables: dict[int, Trainable] = {}  # by place in the job, as are the next two
        self._histories: dict[int, tuple[Array, int]] = {}
        self._reasons: dict[int, str] = {}  # for the plain loop
        self._trainers: list[tuple[list[int], CompiledTrainer]] = []
        self._rehearsals: dict[object, list[Rehearsal]] = {}  # by the shapes of the rows
        self._earlier = _first_rehearsals(cache_key)

    def fit(self) -> History:
        places, cohorts = range(len(self._job.seeds)), defaultdict[object, dict[int, Member]](dict)
        for place in places:
            try:
                member = self._member(place)
            except CannotCompile as reason:
                self._refuse([place], str(reason))
                continue
            cohorts[member.train.rows, member.rehearsal.warm_up, *member.rehearsal.programs.values()][place] = member
        for members in cohorts.values():
            self._fit_compiled(members)
        for place in sorted(self._reasons):
            self._fit_plain(place)
        losses, steps = zip(*(self._histories[place] for place in places), strict=True)
        methods = {plain_loop(self._reasons[place]) if place in self._reasons else COMPILED for place in places}
        return History(list(losses), list(steps), frozenset(methods))

    def predict(self, rows: Sequence[Rows]) -> list[Array]:
        job, found = self._job, dict[int, Tensor]()
        for places, trainer in self._trainers:
            outputs = trainer.predict([Batch.of(rows[place], job.metadata, job.training) for place in places])
            for place, own in zip(places, outputs, strict=True):
                if own is not None and place not in self._reasons:
                    found[place] = own
        for place, trainable in self.trainables.items():
            if place not in found:
                seed_libraries(job.seeds[place].integer("prediction"))
                found[place] = trainable.evaluate(self._batch(rows[place], trainable.device), probabilities=True)
        return [found[place].numpy() for place in range(len(rows))]

    def _member(self, place: int) -> Member:
        job, training = self._job, self._job.training
        if not training.compile:
            raise CannotCompile("`compile` is false")
        if training.precision == "bfloat16":
            raise CannotCompile("the compiler does not cover bfloat16")
        rows, seeds = self._batch(job.train[place]), job.seeds[place]
        if rows.scored is not None and selects_targets(training.loss):
            raise CannotCompile("its loss has no `mask` argument, and so gets another number of targets at each step")
        shapes = (rows.rows, rows.form())
        known = self._rehearsals.setdefault(shapes, [self._earlier[shapes]] if shapes in self._earlier else [])
        new = None if known else self._rehearse(place, rows, known)
        if shapes not in self._earlier:
            self._earlier.clear()
            self._earlier[shapes] = known[0]
        if not known[0].program.suits_lanes and training.device == "cpu":
            self._spread_over_cores()
        trainable, first_loss = self._start(place, rows, (new or known[0]).warm_up)
        snapshot = Snapshot(trainable)
        rehearsal = new or next((each for each in known if each.applies_to(snapshot)), None)
        if rehearsal is None:
            # Some Python value is its own, so it has to be seen to take the same steps.
            rehearsal = self._rehearse(place, rows, known)
            if rehearsal.warm_up != (first_loss is not None):
                trainable, first_loss = self._start(place, rows, rehearsal.warm_up)
                snapshot = Snapshot(trainable)
        rehearsal.require_fit(snapshot)
        key = torch.from_numpy(seeds.rng("dropout").integers(-(2**31), 2**31, size=2)).int()
        validation = self._batch(job.validation[place]) if training.patience else None
        return Member(trainable, seeds, rows, validation, snapshot, rehearsal, first_loss, [key, *snapshot.storages])

    def _rehearse(self, place: int, rows: Batch, known: list[Rehearsal]) -> Rehearsal:
        @on_any_doubt()
        def attempt(warm_up: bool) -> Rehearsal:
            spare, _ = self._start(place, rows, warm_up)
            return Rehearsal(spare, rows, self._epoch(rows.rows), warm_up, len(self._job.seeds))

        # A first attempt may only have filled a cache of this process, and that must not decide how a replicate trains.
        for _ in range(2):
            with suppress(CannotCompile):
                known.append(attempt(warm_up=False))
                return known[-1]
        known.append(attempt(warm_up=True))
        return known[-1]

    def _start(self, place: int, rows: Batch, warm_up: bool) -> tuple[Trainable, float | None]:
        training, seeds, epoch = self._job.training, self._job.seeds[place], self._epoch(rows.rows)
        trainable = self._build(place, "cpu")
        trainable.start_training(recordable=True)
        if not warm_up:
            return trainable, None
        seed_libraries(seeds.integer("dropout"))
        first = torch.from_numpy(seeds.rng("batches").permutation(rows.rows)[: epoch.batch_size])
        rates = learning_rates(training, np.arange(1), epoch.budget(training))
        return trainable, trainable.step(rows.take(first), rates.item()).item()

    def _fit_compiled(self, members: dict[int, Member]) -> None:
        places = list(members)
        try:
            trainer = CompiledTrainer(list(members.values()), self._epoch(members[places[0]].train.rows))
        except CannotCompile as reason:
            self._refuse(places, str(reason))
            return
        self._train(trainer, places)
        self._trainers.append((places, trainer))
        self.trainables |= {place: member.trainable for place, member in members.items()}
        for place in (place for place, member in members.items() if member.faulted):
            self._reasons[place] = "it met an index out of range or a division by zero"

    def _fit_plain(self, place: int) -> None:
        job, device = self._job, self._job.training.device
        rows = self._batch(job.train[place], device)
        validation = self._batch(job.validation[place], device) if job.training.patience else None
        epoch = self._epoch(rows.rows)
        self.trainables[place] = self._build(place, device)
        self._train(PlainTrainer(self.trainables[place], job.seeds[place], epoch, rows, validation), [place])

    def _train(self, trainer: Trainer, places: list[int]) -> None:
        job, done = self._job, len(self._histories.keys() - set(places))
        losses, steps = train(
            trainer, job.training, lambda share: job.progress((done + share * len(places)) / len(job.seeds))
        )
        self._histories |= zip(places, zip(losses, steps, strict=True), strict=True)

    def _refuse(self, places: list[int], reason: str) -> None:
        self._spread_over_cores()
        self._reasons |= dict.fromkeys(places, reason)

    def _spread_over_cores(self) -> None:
        if self._job.may_split and len(self._job.seeds) > 1:
            raise TrainApart

    def _epoch(self, rows: int) -> Epoch:
        size = min(self._job.training.batch_size, rows)
        lone_row = rows % size == 1 and not self._takes_one_row
        return Epoch(rows - lone_row, size)

    @cached_property
    def _takes_one_row(self) -> bool:
        """Batch norm refuses a batch of one row. That row then sits the epoch out."""
        spare = self._build(0, "cpu")
        spare.model.train()
        try:
            spare.outputs(self._batch(self._job.train[0]).take(slice(1)))
        except ValueError as error:
            return "more than 1 value per channel" not in str(error)
        return True

    def _batch(self, rows: Rows, device: str = "cpu") -> Batch:
        return Batch.of(rows, self._job.metadata, self._job.training, device)
