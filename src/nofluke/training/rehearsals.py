"""Decide which recording each replicate of a job can be compiled from."""

from collections.abc import Callable
from contextlib import suppress
from functools import cache, lru_cache, partial

import numpy as np
import torch

from nofluke.compiler.errors import CannotCompile
from nofluke.compiler.record.draws import advance
from nofluke.compiler.record.snapshot import Snapshot
from nofluke.config.imports import is_import_path
from nofluke.data.seeds import preserving_generators, seed_libraries
from nofluke.training.batches import Batch, Epoch
from nofluke.training.compiled import Member
from nofluke.training.learner import Job
from nofluke.training.rehearsal import Rehearsal, on_any_doubt, require_same_updates
from nofluke.training.schedules import RatesAt, Scheduler, formula_rates, has_scheduler, is_constant, scheduled_rates
from nofluke.training.trainable import Rates, TorchTrainable, Trainable

Build = Callable[[int, str], Trainable]  # a fresh model for a place in the job, on a device


@lru_cache(maxsize=2)
def _first_rehearsals(cache_key: str) -> dict[object, Rehearsal]:
    """Kept for the recipe's later groups. As within a group, each replicate is still checked to fit it."""
    return {}


class Rehearsals:
    def __init__(self, job: Job, build: Build, cache_key: str) -> None:
        """Jobs with the same `cache_key` build the same kind of model, and train it in the same way."""
        self._job, self._build = job, build
        self._by_shapes: dict[object, list[Rehearsal]] = {}
        self._earlier = _first_rehearsals(cache_key)
        self._rehearsed: dict[int, Rehearsal] = {}  # by the place of the replicate that the spare is a copy of
        self._rates: dict[object, RatesAt] = {}

    def first(self, place: int, rows: Batch, epoch: Epoch) -> Rehearsal:
        """For rows of these shapes. If there is none yet, this replicate is rehearsed."""
        shapes = (rows.rows, rows.form())
        if shapes not in self._by_shapes:
            rehearsal = self._earlier.get(shapes) or self._rehearse(place, rows, epoch)
            self._earlier.clear()
            self._earlier[shapes], self._by_shapes[shapes] = rehearsal, [rehearsal]
        return self._by_shapes[shapes][0]

    def member(self, place: int, rows: Batch, validation: Batch | None, epoch: Epoch) -> Member:
        warm_up = self.first(place, rows, epoch).warm_up
        trainable, first_loss = self._start(place, rows, epoch, warm_up)
        snapshot, known = Snapshot(trainable), self._by_shapes[rows.rows, rows.form()]
        seeds = self._job.seeds[place]
        rehearsal = self._rehearsed.get(place) or next((each for each in known if each.applies_to(snapshot)), None)
        if rehearsal is None:
            # Some Python value is its own, so it has to be seen to take the same steps.
            rehearsal = self._rehearse(place, rows, epoch)
            known.append(rehearsal)
            if rehearsal.warm_up != warm_up:
                trainable, first_loss = self._start(place, rows, epoch, rehearsal.warm_up)
                snapshot = Snapshot(trainable)
        rehearsal.require_fit(snapshot)
        key = torch.from_numpy(seeds.rng("dropout").integers(-(2**31), 2**31, size=2)).int()
        if rehearsal.warm_up:  # so that each later step draws the same, whichever variant takes it
            advance(key)
        spare, state = spare_of(self._build, place, "cpu"), [key, *snapshot.storages]
        return Member(trainable, spare, seeds, rows, validation, snapshot, rehearsal, first_loss, state)

    def rates(self, place: int, trainable: Trainable, epoch: Epoch) -> RatesAt:
        key = (epoch, trainable.base_rates)
        if key not in self._rates:
            with on_any_doubt(), preserving_generators():
                self._rates[key] = self._checked_rates(place, trainable, epoch)
        return self._rates[key]

    def _checked_rates(self, place: int, trainable: Trainable, epoch: Epoch) -> RatesAt:
        training = self._job.training

        def fresh(recordable: bool) -> TorchTrainable:
            spare = self._build(place, "cpu")
            assert isinstance(spare, TorchTrainable)
            spare.start_training(recordable)
            return spare

        if has_scheduler(training):
            rates = scheduled_rates(fresh(recordable=False).optimizer, training, epoch)
        else:
            rates = formula_rates(trainable.base_rates, training, epoch)
        if is_import_path(training.optimizer) and isinstance(trainable, TorchTrainable):
            some: list[Rates] = rates(np.arange(3) * epoch.budget(training) // 3).tolist()
            ordinary = fresh(recordable=False)
            if has_scheduler(training):
                Scheduler(ordinary.optimizer, training, epoch)  # which adds settings that the optimiser may read
            require_same_updates(ordinary, fresh(recordable=True), [None] * 3 if is_constant(training) else some)
        return rates

    def _rehearse(self, place: int, rows: Batch, epoch: Epoch) -> Rehearsal:
        @on_any_doubt()
        def attempt(warm_up: bool) -> Rehearsal:
            spare, _ = self._start(place, rows, epoch, warm_up)
            rehearsal = Rehearsal(spare, rows, epoch, warm_up, len(self._job.seeds))
            self._rehearsed[place] = rehearsal
            return rehearsal

        # A first attempt may only have filled a cache of this process, and that must not decide how a replicate trains.
        for _ in range(2):
            with suppress(CannotCompile):
                return attempt(warm_up=False)
        return attempt(warm_up=True)

    def _start(self, place: int, rows: Batch, epoch: Epoch, warm_up: bool) -> tuple[Trainable, float | None]:
        """A fresh model, and with `warm_up` the loss of its first step, which PyTorch takes."""
        seeds, trainable = self._job.seeds[place], self._build(place, "cpu")
        trainable.start_training(recordable=True)
        rates = self.rates(place, trainable, epoch)
        if not warm_up:
            return trainable, None
        seed_libraries(seeds.integer("dropout"))
        first = torch.from_numpy(seeds.rng("batches").permutation(rows.rows)[: epoch.batch_size])
        batch = trainable.augmented(rows.take(first))
        return trainable, trainable.step(batch, rates(np.arange(1))[0].tolist()).item()


def spare_of(build: Build, place: int, device: str) -> Callable[[], Trainable]:
    """A second model for a replicate, which is built only if it is needed."""
    return cache(partial(build, place, device))
