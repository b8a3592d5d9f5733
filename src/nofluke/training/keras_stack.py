"""The stack of a Keras model, on the torch backend."""

from collections.abc import Callable
from typing import Any

import keras
from torch import Tensor

from nofluke.config.imports import accepted
from nofluke.errors import CannotStack, UserError
from nofluke.training.dropout import Dropout
from nofluke.training.learner import Job
from nofluke.training.stack import Named, Stack


class KerasStack(Stack):
    """`twin`, if given, builds the model with the same weights that people are handed."""

    method = "one at a time"

    def __init__(self, job: Job, build: Callable[[], Any], twin: Callable[[], Any] | None = None) -> None:
        if keras.backend.backend() != "torch":
            raise UserError("Keras was imported with another backend: set KERAS_BACKEND=torch")
        if len(job.seeds) > 1:
            raise CannotStack("it is a Keras model")
        keras.utils.set_random_seed(job.seeds[0].integer("weights"))
        self.model, self._twin, self._losses = build(), twin, list[Tensor]()
        if not self.model.built:
            self.model(job.train[0].inputs[:2])
        # Numbered, since Keras names layers by how many the process has made.
        trained = {f"trained.{n}": each.value for n, each in enumerate(self.model.trainable_variables)}
        kept = {f"kept.{n}": each.value for n, each in enumerate(self.model.non_trainable_variables)}
        super().__init__(job, [trained], [kept])

    def forward(self, parameters: Named, inputs: Tensor, mask: Tensor | None, dropout: Dropout | None) -> Tensor:
        arguments = accepted(self.model.call, training=dropout is not None, mask=None if mask is None else mask[0])
        with keras.device(self.training.device):
            outputs, kept, self._losses = self.model.stateless_call(
                [each[0] for each in parameters.values()],
                [each[0] for each in self.state.values()],
                inputs[0],
                return_losses=True,
                **arguments,
            )
        for own, value in zip(self.state.values(), kept, strict=True):
            own[0].data.copy_(value)
        if self.problem.classes:  # a final softmax or sigmoid leaves its logits here
            outputs = getattr(outputs, "_keras_logits", outputs)
        return outputs.unsqueeze(0) if isinstance(outputs, Tensor) else outputs

    def penalty(self) -> Tensor | None:
        return sum(self._losses[1:], self._losses[0]) if self._losses else None

    def ordinary_model(self) -> Any:
        model = self._twin() if self._twin else self.model
        variables = [*model.trainable_variables, *model.non_trainable_variables]
        for variable, value in zip(variables, self.tensors().values(), strict=True):
            variable.assign(value[0])
        return model
