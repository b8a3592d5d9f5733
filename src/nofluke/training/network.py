"""The learner behind every model that is trained by its gradient."""

from abc import abstractmethod

import torch

from nofluke.config.imports import is_import_path, load
from nofluke.config.recipe import Training
from nofluke.errors import UserError
from nofluke.training.learner import Fitted, History, Job, Learner, Weights
from nofluke.training.losses import loss_for
from nofluke.training.stack import Stack

_MINIBATCH = "nofluke.training.loop:train"
_FULL_BATCH = {"levenberg_marquardt": "nofluke.training.levenberg_marquardt:train"}
_ONLY_FULL_BATCH = {"horizons", "input_noise"}
_EITHER = {"optimizer", "epochs", "steps", "weight_decay", "precision", "device", "group"}


class Network(Learner):
    @abstractmethod
    def stack(self, job: Job) -> Stack: ...

    def fit(self, job: Job) -> Fitted:
        stack = self.stack(job)
        # A moment that decays towards zero would otherwise slow every update many times over.
        torch.set_flush_denormal(True)
        try:
            history = load(_trainer(job.training))(stack, job)
        finally:
            torch.set_flush_denormal(False)
        return _fitted(stack, history)

    def restore(self, job: Job, weights: list[Weights]) -> Fitted:
        stack = self.stack(job)
        stack.set_weights(weights)
        return _fitted(stack, History())

    def reads(self, training: Training) -> set[str]:
        if training.optimizer in _FULL_BATCH:
            return _EITHER | _ONLY_FULL_BATCH
        unused = {"betas", "eps"} if training.optimizer == "sgd" else {"momentum"}
        return set(Training.model_fields) - _ONLY_FULL_BATCH - unused

    def check(self, training: Training, classes: bool) -> None:
        loss_for(training.loss, classes)
        if classes and training.optimizer in _FULL_BATCH:
            raise UserError(f"{training.optimizer} fits numbers, not classes")

    def group(self, training: Training) -> int:
        return 1024 if training.device == "cuda" else 16

    def imports(self, training: Training) -> list[str]:
        return [_trainer(training), *filter(is_import_path, [training.loss or ""])]


def _trainer(training: Training) -> str:
    return _FULL_BATCH.get(training.optimizer, _MINIBATCH)


def _fitted(stack: Stack, history: History) -> Fitted:
    return Fitted(stack.predict, stack.ordinary_model, stack.weights(), stack.flat.shape[1], history)
