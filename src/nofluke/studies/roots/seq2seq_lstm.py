"""An encoder LSTM whose last output is repeated for a decoder LSTM, as a Keras model."""

from typing import Any

from nofluke.config.settings import Width
from nofluke.config.training import Training
from nofluke.environment import configure_keras
from nofluke.errors import UserError
from nofluke.training.keras.network import AnyNetwork
from nofluke.training.learner import Job


class Seq2SeqLSTM(AnyNetwork):
    units: Width = 128

    def group(self, training: Training) -> int:
        return super().group(training) if self.units <= 32 or training.device == "cuda" else 1

    def build(self, job: Job) -> Any:
        configure_keras()
        from keras import Input, Sequential, layers

        if len(job.input_shape) > 2 or len(job.output_shape) != 2 or job.metadata.vocabulary:
            raise UserError("seq2seq_lstm maps a sequence of numbers or vectors to a sequence of vectors")
        steps, channels = job.output_shape
        return Sequential(
            [
                Input(job.input_shape),
                layers.Reshape((job.input_shape[0], -1)),
                layers.LSTM(self.units),
                layers.RepeatVector(steps),
                layers.LSTM(self.units, return_sequences=True),
                layers.Dense(channels),
            ]
        )
