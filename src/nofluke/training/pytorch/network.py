"""The learner behind every model that is trained by its gradient."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np
import torch

from nofluke.config.imports import is_code, load
from nofluke.config.objects import Source
from nofluke.config.training import OPTIMIZER_SETTINGS, PLANNED, WITH_OPTIONS, Training
from nofluke.data.rows import Rows
from nofluke.data.seeds import Seeds, seed_libraries
from nofluke.errors import UserError
from nofluke.training.batches import Batch
from nofluke.training.group import Networks
from nofluke.training.learner import Fitted, History, Job, Learner, Weights
from nofluke.training.least_squares.levenberg_marquardt import fit_least_squares
from nofluke.training.pytorch.augmentation import Augmentation
from nofluke.training.pytorch.conventions import USUAL, Conventions, conventions_of, varied_rows
from nofluke.training.pytorch.losses import loss_for
from nofluke.training.pytorch.trainable import Setup, TorchTrainable, Trainable
from nofluke.training.pytorch.user_optimizers import settings_taken, with_settings_as_options
from nofluke.training.schedules import check_schedule

LEAST_SQUARES = "levenberg_marquardt"
_ONLY_LEAST_SQUARES = {"horizons", "input_noise"}
_EITHER = {"optimizer", "epochs", "steps", "weight_decay", "precision", "device", "compile"}
MOST_PARAMETERS = 250_000_000


class Network(Learner):
    """A model that the plain loop trains, compiled where possible.

    Example:
        class Linear(Network):
            bias: bool = True

            def build(self, job):
                return nn.Linear(job.input_shape[-1], prod(job.output_shape), self.bias)
    """

    @abstractmethod
    def build(self, job: Job) -> Any:
        """A fresh `torch.nn.Module` or Keras model for one replicate. The random generators have been seeded.

        Args:
            job: Gives the shapes of a row's inputs and outputs, and the task's metadata.
        """

    def wrap(self, model: Any, job: Job, setup: Setup, seed: int) -> Trainable:
        return TorchTrainable(model, setup)

    @torch.inference_mode(False)  # which turns gradients on, whatever mode the caller of `nofluke.load` is in
    def trainable(self, job: Job, index: int, device: str = "cpu", conventions: Conventions = USUAL) -> Trainable:
        """Build the model of the replicate at that index in the job, with its initial weights."""
        seed = job.seeds[index].integer("weights")
        example = Batch.of(
            job.train[index].take(np.arange(2) % len(job.train[index])), job.metadata, job.training, device
        )
        training, classes = job.training, job.metadata.classes
        seed_libraries(seed)
        model = self.build(job)
        augmentation = Augmentation(training.augment, training, job.seeds[index]) if training.augment else None
        loss = loss_for(training, bool(classes), conventions.flat_targets, job.metadata.one_hot_targets)
        setup = Setup(example, loss, augmentation, training, classes, device, conventions.squashes)
        return self.wrap(model, job, setup, seed)

    @torch.inference_mode(False)
    def conventions(self, job: Job) -> Conventions:
        if not job.metadata.classes and not is_code(job.training.loss):
            return USUAL
        rows = Batch.of(varied_rows(job.train[0]), job.metadata, job.training)
        return conventions_of(self.trainable(job, 0), rows, [*job.train, *job.validation])

    def fit(self, job: Job) -> Fitted:
        if job.training.optimizer != LEAST_SQUARES:
            return self.fit_together([self], [job])[0]
        group = self.training_group(job)
        group.trainables = {index: group.build(index, "cpu") for index in range(len(job.seeds))}
        return _fitted(group, fit_least_squares(list(group.trainables.values()), job))

    @classmethod
    def fit_together(cls, learners: Sequence[Self], jobs: Sequence[Job]) -> list[Fitted]:
        if jobs[0].training.optimizer == LEAST_SQUARES:
            return super().fit_together(learners, jobs)
        groups = [learner.training_group(job) for learner, job in zip(learners, jobs, strict=True)]
        return list(map(_fitted, groups, Networks.fit(groups), strict=True))

    def training_group(self, job: Job) -> Networks:
        """The job's replicates, checked and ready to be trained."""
        if job.training.device == "cuda" and not torch.cuda.is_available():
            raise UserError(f"`device: cuda` needs a GPU, and PyTorch {torch.__version__} finds none here")
        return self._group(job)

    def model_inputs(self, job: Job, rows: Rows, model: Any) -> Any:
        return Batch.of(rows, job.metadata, job.training).inputs.to(next(model.parameters()).device, copy=True)

    def takes_selections(self, training: Training) -> bool:
        return training.optimizer != LEAST_SQUARES

    def can_restore(self, weights: Weights) -> bool:
        return True

    def restore(self, job: Job, weights: list[Weights]) -> Fitted:
        # Predicting needs no loss, so the checks of one must not keep a stored model from opening.
        group = self._group(replace(job, training=job.training.model_copy(update={"loss": None, "loss_options": {}})))
        for index, stored in enumerate(weights):
            group.trainables[index] = group.build(index, "cpu")
            group.trainables[index].load(stored)
        return _fitted(group, History())

    def uses(self, training: Training) -> set[str]:
        if training.optimizer == LEAST_SQUARES:
            return _EITHER | _ONLY_LEAST_SQUARES
        unused = {"betas", "eps"} if training.optimizer == "sgd" else {"momentum"}
        if is_code(training.optimizer):
            unused = OPTIMIZER_SETTINGS - settings_taken(training).keys()
        if not is_code(training.schedule):
            unused |= {"schedule_unit"}
        return set(Training.model_fields) - _ONLY_LEAST_SQUARES - unused - PLANNED

    def settled(self, training: Training) -> Training:
        kept = super().settled(training).model_dump()
        if not training.augment:  # as where a sweep turns it off
            kept["augment_options"] = {}
        if is_code(kept["optimizer"]):
            kept = {key: value for key, value in kept.items() if key not in OPTIMIZER_SETTINGS}
            kept["optimizer_options"] = with_settings_as_options(training)
        return Training.model_validate(kept)

    def check(self, training: Training, classes: bool) -> None:
        loss_for(training, classes)
        check_schedule(training)
        if training.augment:
            Augmentation(training.augment, training, Seeds(0, 0))
        for name in WITH_OPTIONS[:-1]:
            if getattr(training, f"{name}_options") and not is_code(getattr(training, name)):
                raise UserError(f"{name}_options are passed to a {name} that is given by its import path")
        if training.optimizer == LEAST_SQUARES and classes:
            raise UserError(f"{LEAST_SQUARES} fits numbers, not classes")
        if training.optimizer == LEAST_SQUARES and training.precision == "bfloat16":
            raise UserError(f"{LEAST_SQUARES} needs a precision of float32 or float64")

    def group(self, training: Training) -> int:
        return 1024 if training.device == "cuda" else 16

    def imports(self, training: Training) -> list[Source]:
        return training.imports()

    def _group(self, job: Job) -> Networks:
        build = partial(self.trainable, job, conventions=self.conventions(job))
        return Networks(job, build, code=[*self.code(), *map(load, job.training.imports())])


def check_parameters(count: int) -> None:
    if count > MOST_PARAMETERS:
        raise UserError(f"the model would have {count:,} parameters, which is over the limit of {MOST_PARAMETERS:,}")


def _fitted(group: Networks, history: History) -> Fitted:
    trainables = [group.trainables[index] for index in sorted(group.trainables)]
    parameters = sum(weight.numel() for weight in trainables[0].parameters())
    weights = [trainable.weights() for trainable in trainables]
    return Fitted(group.predict, lambda: trainables[0].model.eval(), weights, parameters, history)
