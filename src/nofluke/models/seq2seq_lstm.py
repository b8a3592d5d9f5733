"""An encoder LSTM whose last output is repeated for a decoder LSTM, as a Keras model."""

from functools import partial
from typing import Any

from nofluke.config.recipe import Training
from nofluke.config.settings import Width
from nofluke.errors import UserError
from nofluke.training.learner import Job
from nofluke.training.network import Network
from nofluke.training.stack import Stack


class Seq2SeqLSTM(Network):
    units: Width = 128

    def group(self, training: Training) -> int:
        return 1  # it is bound by arithmetic, so stacking gains nothing

    def stack(self, job: Job) -> Stack:
        from nofluke.training.keras_stack import KerasStack

        if len(job.input_shape) > 2 or len(job.output_shape) != 2 or job.problem.vocabulary:
            raise UserError("seq2seq_lstm maps a sequence of numbers or vectors to a sequence of vectors")
        build = partial(self.build, job.input_shape, job.output_shape)
        stack = KerasStack(job, partial(build, fast=True), twin=partial(build, fast=False))
        stack.traceable = True
        return stack

    def build(self, input_shape: tuple[int, ...], output_shape: tuple[int, ...], fast: bool) -> Any:
        """The same weights either way. Without `fast`, every layer is Keras's own."""
        from keras import Input, Sequential, layers

        from nofluke.models.fast_lstm import FastLSTM

        steps, channels = output_shape
        recurrent = (
            [FastLSTM(self.units), FastLSTM(self.units, repeat=steps)]
            if fast
            else [
                layers.LSTM(self.units),
                layers.RepeatVector(steps),
                layers.LSTM(self.units, return_sequences=True),
            ]
        )
        return Sequential(
            [Input(input_shape), layers.Reshape((input_shape[0], -1)), *recurrent, layers.Dense(channels)]
        )
