"""Train a job's replicates side by side, each by the built-in loop, and predict with them."""

from collections.abc import Callable, Sequence
from functools import cached_property, partial

from nofluke.compiler.errors import CannotCompile
from nofluke.compiler.group import Group, why_plain
from nofluke.data.rows import Array, Rows
from nofluke.data.seeds import seed_libraries
from nofluke.errors import TrainApart
from nofluke.training.batches import Batch, Epoch
from nofluke.training.learner import COMPILED, History, Job, Losses, plain_loop
from nofluke.training.loop import train
from nofluke.training.preview import Preview
from nofluke.training.pytorch.determinism import reproducible_kernels
from nofluke.training.pytorch.losses import loss_for
from nofluke.training.pytorch.trainable import Trainable
from nofluke.training.schedules import Schedules

Build = Callable[[int, str], Trainable]  # a fresh model for an index in the job, on a device


class Networks:
    def __init__(self, job: Job, build: Build, code: object) -> None:
        """`code` leads to the user's own classes and functions, whose globals the replicates share."""
        self._job, self.build, self._code = job, build, code
        self.trainables: dict[int, Trainable] = {}  # by index in the job, as are the next two
        self._reasons: dict[int, str | None] = {}  # for the plain loop
        self._shares: dict[int, float] = {}  # of the training that is done
        self._prediction_seeds = [seeds.integer("prediction") for seeds in job.seeds]
        self._has_company = False
        self._schedules = Schedules(job.training)

    @staticmethod
    def fit(jobs: Sequence[Networks]) -> list[History]:
        """Train the replicates of all these in one group. Those that differ only in numbers share a program."""
        training = jobs[0]._job.training
        fits = [partial(job._fit, index) for job in jobs for index in range(len(job._job.seeds))]
        for job in jobs:
            job._has_company = len(fits) > 1
        group = Group([job._code for job in jobs], training.compile, training.device, jobs[0]._spread_over_cores)
        with reproducible_kernels(training.device):
            losses = iter(group.run(fits, restore=False))
        return [History([next(losses) for _ in job._job.seeds], job._methods(group)) for job in jobs]

    def _methods(self, group: Group) -> frozenset[str]:
        methods = set(map(plain_loop, filter(None, self._reasons.values())))
        if None in self._reasons.values():
            methods |= set(map(plain_loop, group.reasons)) or {COMPILED}
        return frozenset(methods)

    def predict(self, rows: Sequence[Rows]) -> list[Array]:
        with reproducible_kernels(self._job.training.device):
            return [self._predict(index, own) for index, own in enumerate(rows)]

    def _fit(self, index: int) -> Losses:
        self._reasons[index] = why_plain() or self._why_never_compiled(index)
        if not self._reasons[index]:
            try:
                return self._train(index, "cpu", recordable=True)
            except CannotCompile as refusal:
                self._reasons[index] = str(refusal)
        self._spread_over_cores()
        return self._train(index, self._job.training.device, recordable=False)

    def _why_never_compiled(self, index: int) -> str | None:
        training, classes = self._job.training, bool(self._job.metadata.classes)
        if training.precision == "bfloat16":
            return "the compiler does not cover bfloat16 training"
        if not self._job.train[index].scored(classes).all() and loss_for(training, classes).selects_targets:
            return "its loss has no `mask` argument, and so gets another number of targets at each step"
        return None

    def _train(self, index: int, device: str, recordable: bool) -> Losses:
        job, seeds = self._job, self._job.seeds[index]
        rows = self._batch(job.train[index], device)
        validation = self._batch(job.validation[index], device) if job.training.patience else None
        epoch = self._epoch(rows.rows)
        trainable = self.trainables[index] = self.build(index, device)
        trainable.start_training(recordable)
        if trainable.augmentation and not recordable:
            trainable.augmentation.draw_apart(seeds.integer("augment"), device)
        schedule, observe = self._schedules.of(trainable, epoch), self._observer(index, trainable)
        budget, period = epoch.budget(job.training), job.training.eval_every

        def report(steps: int) -> None:
            self._shares[index] = steps / budget
            if index in (0, len(job.seeds) - 1) or not recordable:
                job.progress(sum(self._shares.values()) / len(job.seeds))
            if period and (steps % period == 0 or steps == budget):
                observe(steps)

        seed_libraries(seeds.integer("dropout"))
        return train(trainable, rows, validation, epoch, schedule, seeds, report)

    def _observer(self, index: int, trainable: Trainable) -> Callable[[int], None]:
        build, batch = partial(self.build, index, trainable.device), partial(self._batch, device=trainable.device)
        preview = Preview(trainable, build, batch, self._prediction_seeds[index])

        def observe(step: int) -> None:
            with preview.as_it_is_now():
                self._job.observe(step, index, preview.predict, preview.model)

        return observe

    def _predict(self, index: int, rows: Rows) -> Array:
        trainable = self.trainables[index]
        seed_libraries(self._prediction_seeds[index])
        return trainable.predict(self._batch(rows, trainable.device)).numpy()

    def _spread_over_cores(self) -> None:
        if self._job.may_split and self._has_company:
            raise TrainApart

    def _epoch(self, rows: int) -> Epoch:
        size = min(self._job.training.batch_size, rows)
        if rows % size == 1 and not self._takes_one_row:
            rows -= 1
        return Epoch(rows, size)

    @cached_property
    def _takes_one_row(self) -> bool:
        """Batch norm refuses a batch of one row. That row then sits the epoch out."""
        copy = self.build(0, "cpu")
        copy.model.train()
        try:
            copy.outputs(self._batch(self._job.train[0]).take(slice(1)))
        except ValueError as error:
            return "more than 1 value per channel" not in str(error)
        return True

    def _batch(self, rows: Rows, device: str = "cpu") -> Batch:
        return Batch.of(rows, self._job.metadata, self._job.training, device, whole_set=True)
