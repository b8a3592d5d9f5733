"""The plain loop: one replicate, stepped by PyTorch. It runs any model."""

import numpy as np
import torch

from nofluke.data.rows import Array
from nofluke.data.seeds import Seeds, seed_libraries
from nofluke.training.batches import Batch, Epoch
from nofluke.training.learner import Weights
from nofluke.training.loop import Trainer
from nofluke.training.trainable import Trainable


class PlainTrainer(Trainer):
    def __init__(
        self, trainable: Trainable, seeds: Seeds, epoch: Epoch, train: Batch, validation: Batch | None
    ) -> None:
        self.seeds, self.rows, self.epoch = [seeds], train.rows, epoch
        self._trainable, self._train, self._validation = trainable, train, validation
        trainable.start_training(recordable=False)
        seed_libraries(seeds.integer("dropout"))

    def run_epoch(self, orders: Array, rates: Array) -> Array:
        self._trainable.model.train()
        batches = torch.from_numpy(orders[0]).to(self._trainable.device).split(self.epoch.batch_size)
        losses = [
            self._trainable.step(self._train.take(batch), rate)
            for batch, rate in zip(batches, rates.tolist(), strict=True)
        ]
        return np.array([torch.stack(losses).mean().item()])

    def validation_losses(self) -> Array:
        assert self._validation
        outputs = self._trainable.evaluate(self._validation, probabilities=False).to(self._trainable.device)
        return np.array([self._trainable.loss(outputs, self._validation.targets, self._validation.scored).item()])

    def checkpoint(self) -> Weights:
        return self._trainable.weights()

    def finish(self, replicate: int, checkpoint: Weights | None) -> None:
        if checkpoint:
            self._trainable.load(checkpoint)
