"""A user's `torch.nn.Module` or Keras model."""

import sys
from typing import Any

from torch import nn

from nofluke.config.recipe import Training
from nofluke.errors import UserError
from nofluke.models.user_defined import UserDefined
from nofluke.training.learner import Job
from nofluke.training.network import Network, refuse_least_squares


class UserNetwork(UserDefined, Network):
    def build(self, job: Job) -> Any:
        model = super().build(job)
        keras = sys.modules.get("keras")
        if not isinstance(model, nn.Module) and not (keras and isinstance(model, keras.Model)):
            raise UserError(f"{self.source} gave a {type(model).__name__}, not a torch or Keras model")
        return model

    def check(self, training: Training, classes: bool) -> None:
        super().check(training, classes)
        refuse_least_squares(training)
