"""A network whose `build` may give a Keras model."""

from nofluke.config.training import Training
from nofluke.errors import UserError
from nofluke.training.learner import Job
from nofluke.training.pytorch.network import LEAST_SQUARES, Network
from nofluke.training.pytorch.trainable import Setup, Trainable


def is_keras(model: object) -> bool:
    return any(base.__module__.startswith("keras.") for base in type(model).__mro__)


class AnyNetwork(Network):
    def wrap(self, model: object, job: Job, setup: Setup, seed: int) -> Trainable:
        if not is_keras(model):
            return super().wrap(model, job, setup, seed)
        from nofluke.training.keras.trainable import KerasTrainable, keras_building

        with keras_building(job.training, setup.device, seed):  # again, now that Keras's own settings matter
            return KerasTrainable(self.build(job), setup)

    def check(self, training: Training, classes: bool) -> None:
        super().check(training, classes)
        if training.optimizer == LEAST_SQUARES:
            raise UserError(f"{LEAST_SQUARES} is for the built-in PyTorch networks")
