"""A user's `torch.nn.Module` or Keras model."""

import sys
from typing import Any

from torch import nn

from nofluke.errors import UserError
from nofluke.models.user_defined import UserDefined
from nofluke.training.keras_network import AnyNetwork
from nofluke.training.learner import Job


class UserNetwork(UserDefined, AnyNetwork):
    def build(self, job: Job) -> Any:
        model = super().build(job)
        keras = sys.modules.get("keras")
        if not isinstance(model, nn.Module) and not (keras and isinstance(model, keras.Model)):
            raise UserError(f"{self.source} gave a {type(model).__name__}, not a torch or Keras model")
        return model
