"""Train a job's replicates: compiled together where that is sure to be right, and otherwise by the plain loop."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property, partial

import numpy as np
from torch import Tensor

from nofluke.compiler.errors import CannotCompile
from nofluke.data.rows import Array, Rows
from nofluke.data.seeds import preserving_generators, seed_libraries
from nofluke.errors import TrainApart
from nofluke.training.batches import Batch, Epoch
from nofluke.training.compiled import CompiledTrainer, Member
from nofluke.training.learner import COMPILED, History, Job, Losses, plain_loop
from nofluke.training.loop import Trainer, train
from nofluke.training.losses import loss_for
from nofluke.training.plain import PlainTrainer
from nofluke.training.rehearsals import Build, Rehearsals, spare_of
from nofluke.training.trainable import Trainable


class Group:
    def __init__(self, job: Job, build: Build, cache_key: str) -> None:
        """Groups with the same `cache_key` build the same kind of model, and train it in the same way."""
        self._job, self.build = job, build
        self.trainables: dict[int, Trainable] = {}  # by place in the job, as are the next two
        self._histories: dict[int, Losses] = {}
        self._reasons: dict[int, str] = {}  # for the plain loop
        self._trainers: list[tuple[list[int], CompiledTrainer]] = []
        self._rehearsals = Rehearsals(job, build, cache_key)

    def fit(self) -> History:
        places, cohorts = range(len(self._job.seeds)), defaultdict[object, dict[int, Member]](dict)
        for place in places:
            try:
                member = self._member(place)
            except CannotCompile as reason:
                self._refuse([place], str(reason))
                continue
            rehearsal, rates = member.rehearsal, member.trainable.base_rates
            cohorts[member.train.rows, rates, rehearsal.warm_up, *rehearsal.programs.values()][place] = member
        for members in cohorts.values():
            self._fit_compiled(members)
        for place in sorted(self._reasons):
            self._fit_plain(place)
        methods = {plain_loop(self._reasons[place]) if place in self._reasons else COMPILED for place in places}
        return History([self._histories[place] for place in places], frozenset(methods))

    def predict(self, rows: Sequence[Rows]) -> list[Array]:
        job, found = self._job, dict[int, Tensor]()
        for places, trainer in self._trainers:
            outputs = trainer.predict([Batch.of(rows[place], job.metadata, job.training) for place in places])
            for place, own in zip(places, outputs, strict=True):
                if own is not None and place not in self._reasons:
                    found[place] = own
        for place, trainable in self.trainables.items():
            if place not in found:
                found[place] = self._predict_plainly(trainable, place, rows[place])
        return [found[place].numpy() for place in range(len(rows))]

    def _predict_plainly(self, trainable: Trainable, place: int, rows: Rows) -> Tensor:
        seed_libraries(self._job.seeds[place].integer("prediction"))
        return trainable.predict(self._batch(rows, trainable.device))

    def _observe(self, trainer: Trainer, places: list[int], step: int, running: Array) -> None:
        def predict(replicate: int, rows: Rows) -> Array:
            found = None
            if isinstance(trainer, CompiledTrainer):
                found = trainer.predict([self._batch(rows)] * len(places))[replicate]
            if found is None:
                found = self._predict_plainly(trainer.copy(replicate), places[replicate], rows)
            return np.asarray(found)

        def model(replicate: int) -> object:
            return trainer.copy(replicate).model.eval()

        with preserving_generators():
            for replicate in running.tolist():
                self._job.observe(step, places[replicate], partial(predict, replicate), partial(model, replicate))

    def _member(self, place: int) -> Member:
        job, training = self._job, self._job.training
        if not training.compile:
            raise CannotCompile("`compile` is false")
        if training.precision == "bfloat16":
            raise CannotCompile("the compiler does not cover bfloat16")
        rows = self._batch(job.train[place])
        if rows.scored is not None and loss_for(training, bool(job.metadata.classes)).selects_targets:
            raise CannotCompile("its loss has no `mask` argument, and so gets another number of targets at each step")
        epoch = self._epoch(rows.rows)
        if not self._rehearsals.first(place, rows, epoch).program.suits_lanes and training.device == "cpu":
            self._spread_over_cores()
        validation = self._batch(job.validation[place]) if training.patience else None
        return self._rehearsals.member(place, rows, validation, epoch)

    def _fit_compiled(self, members: dict[int, Member]) -> None:
        places, first = list(members), next(iter(members.values()))
        epoch = self._epoch(first.train.rows)
        try:
            trainer = CompiledTrainer(
                list(members.values()), epoch, self._rehearsals.rates(places[0], first.trainable, epoch)
            )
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
        epoch, spare = self._epoch(rows.rows), spare_of(self.build, place, device)
        self.trainables[place] = self.build(place, device)
        self._train(PlainTrainer(self.trainables[place], spare, job.seeds[place], epoch, rows, validation), [place])

    def _train(self, trainer: Trainer, places: list[int]) -> None:
        job, done = self._job, len(self._histories.keys() - set(places))

        def progress(share: float) -> None:
            job.progress((done + share * len(places)) / len(job.seeds))

        losses = train(trainer, job.training, progress, partial(self._observe, trainer, places))
        self._histories |= zip(places, losses, strict=True)

    def _refuse(self, places: list[int], reason: str) -> None:
        self._spread_over_cores()
        self._reasons |= dict.fromkeys(places, reason)

    def _spread_over_cores(self) -> None:
        if self._job.may_split and len(self._job.seeds) > 1:
            raise TrainApart

    def _epoch(self, rows: int) -> Epoch:
        size = min(self._job.training.batch_size, rows)
        if rows % size == 1 and not self._takes_one_row:
            rows -= 1
        return Epoch(rows, size)

    @cached_property
    def _takes_one_row(self) -> bool:
        """Batch norm refuses a batch of one row. That row then sits the epoch out."""
        spare = self.build(0, "cpu")
        spare.model.train()
        try:
            spare.outputs(self._batch(self._job.train[0]).take(slice(1)))
        except ValueError as error:
            return "more than 1 value per channel" not in str(error)
        return True

    def _batch(self, rows: Rows, device: str = "cpu") -> Batch:
        return Batch.of(rows, self._job.metadata, self._job.training, device)
