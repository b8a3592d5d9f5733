"""A user's `torch.nn.Module` or Keras model."""

from contextlib import suppress
from functools import partial
from typing import Any

from torch import nn

from nofluke.data.seeds import preserving_generators
from nofluke.errors import UserError
from nofluke.models.fixed_seeds.networks import refuse_same_start
from nofluke.models.kinds import refuse_own_training_step
from nofluke.models.sharing import refuse_shared_layers, with_own_copies
from nofluke.models.user_defined import UserDefined
from nofluke.training.batches import Batch
from nofluke.training.group import Networks
from nofluke.training.keras.network import AnyNetwork, is_keras
from nofluke.training.learner import Job


class UserNetwork(UserDefined, AnyNetwork):
    _untrained: Any = None  # one more model, which shows what all of them share

    def training_group(self, job: Job) -> Networks:
        refuse_own_training_step(self._untrained_model(job))  # a sweep's later options may build another class
        if not self.same_start and job.seeds[0].replicate == 0:
            refuse_same_start(str(self.source), partial(self._with_weights, job), self.code())
        return super().training_group(job)

    def build(self, job: Job) -> Any:
        untrained, model = self._untrained_model(job), super().build(job)
        if is_keras(model):
            refuse_shared_layers(model, untrained)
            return model
        if not isinstance(model, nn.Module):
            raise UserError(f"{self.source} gave a {type(model).__name__}, not a torch or Keras model")
        return with_own_copies(model, untrained)

    def _with_weights(self, job: Job) -> Any:
        """Build a model that has its weights, which a Keras model may draw only when it first sees rows."""
        model = UserDefined.build(self, job)
        if is_keras(model) and not model.built:
            with suppress(Exception):  # a real fault shows itself again in training
                model(Batch.of(job.train[0].take(slice(2)), job.metadata, job.training).inputs)
        return model

    def _untrained_model(self, job: Job) -> Any:
        if self._untrained is None:
            with preserving_generators():
                self._untrained = super().build(job)
        return self._untrained
