"""A user's `torch.nn.Module` or Keras model."""

from torch import nn

from nofluke.errors import UserError
from nofluke.models.own import Own
from nofluke.training.learner import Job
from nofluke.training.modules import module_stack
from nofluke.training.network import Network
from nofluke.training.stack import Stack, build_each


class OwnNetwork(Own, Network):
    def stack(self, job: Job) -> Stack:
        modules = build_each(job, lambda: self.build(job))
        if any(base.__module__.startswith("keras.") for base in type(modules[0]).__mro__):
            from nofluke.training.keras_stack import KerasStack

            return KerasStack(job, lambda: self.build(job))
        if not isinstance(modules[0], nn.Module):
            raise UserError(f"{self.source} gave a {type(modules[0]).__name__}, not a torch or Keras model")
        return module_stack(job, modules)
