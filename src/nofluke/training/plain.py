"""The plain loop: one replicate, stepped by PyTorch. It runs any model."""

from collections.abc import Callable

import numpy as np
import torch

from nofluke.data.rows import Array
from nofluke.data.seeds import Seeds, seed_libraries
from nofluke.training.batches import Batch, Epoch
from nofluke.training.learner import Weights
from nofluke.training.loop import Trainer
from nofluke.training.schedules import Scheduler, formula_rates, has_scheduler, is_constant
from nofluke.training.trainable import Rates, TorchTrainable, Trainable


class PlainTrainer(Trainer):
    def __init__(
        self,
        trainable: Trainable,
        spare: Callable[[], Trainable],
        seeds: Seeds,
        epoch: Epoch,
        train: Batch,
        validation: Batch | None,
    ) -> None:
        self.seeds, self.rows, self.epoch = [seeds], train.rows, epoch
        self._trainable, self._spare, self._train, self._validation = trainable, spare, train, validation
        trainable.start_training(recordable=False)
        self._scheduler = None
        if has_scheduler(trainable.training) and isinstance(trainable, TorchTrainable):
            self._scheduler = Scheduler(trainable.optimizer, trainable.training, epoch)
        self._generators = [torch.default_generator]
        if trainable.device == "cuda":
            self._generators.append(torch.cuda.default_generators[torch.cuda.current_device()])
        seed_libraries(seeds.integer("augment"))
        self._idle_states = [each.get_state() for each in self._generators]  # of the stream that is not in use
        seed_libraries(seeds.integer("dropout"))

    def run_steps(self, orders: Array, steps: Array) -> Array:
        if not steps[0] % self.epoch.steps:
            self._trainable.model.train()
        batches, losses = torch.from_numpy(orders[0]).to(self._trainable.device).split(self.epoch.batch_size), []
        for batch, rates in zip(batches, self._rates(steps), strict=True):
            losses.append(self._trainable.step(self._augmented(self._train.take(batch)), rates))
            if self._scheduler:
                self._scheduler.after_step()
        return torch.stack(losses).double().cpu().numpy()[None]

    def validation_losses(self) -> Array:
        assert self._validation
        return np.array([self._trainable.validation_loss(self._validation)])

    def end_epoch(self, losses: Array) -> None:
        if self._scheduler:
            self._scheduler.after_epoch(losses.item())

    def copy(self, replicate: int) -> Trainable:
        self._spare().model.train()  # like the original, since a model may swap its weights when its mode changes
        self._spare().load(self._trainable.weights())
        return self._spare()

    def checkpoint(self) -> Weights:
        return self._trainable.weights()

    def finish(self, replicate: int, checkpoint: Weights | None) -> None:
        if checkpoint:
            self._trainable.load(checkpoint)
        else:
            self._trainable.finish_training()
        self._trainable.model.train()  # the mode that a fresh model will be given these weights in

    def _rates(self, steps: Array) -> list[Rates]:
        training = self._trainable.training
        if self._scheduler or is_constant(training):
            return [None] * len(steps)
        return formula_rates(self._trainable.base_rates, training, self.epoch)(steps).tolist()

    def _augmented(self, batch: Batch) -> Batch:
        """From a stream of its own, so that variants see the same batches whatever their dropout draws."""
        if not self._trainable.augmentation:
            return batch
        self._swap_streams()
        batch = self._trainable.augmented(batch)
        self._swap_streams()
        return batch

    def _swap_streams(self) -> None:
        states = [each.get_state() for each in self._generators]
        for generator, state in zip(self._generators, self._idle_states, strict=True):
            generator.set_state(state)
        self._idle_states = states
