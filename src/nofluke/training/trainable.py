"""One replicate's model, with its loss and optimiser. Its `step` defines what training means."""

from abc import ABC, abstractmethod
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor, nn

from nofluke.config.imports import accepted
from nofluke.config.recipe import Training
from nofluke.errors import UserError
from nofluke.training.batches import Batch, real_dtype
from nofluke.training.learner import Weights
from nofluke.training.losses import Loss
from nofluke.training.module_state import load_module_state, module_state
from nofluke.training.optimizers import make_optimizer, set_learning_rate

_VALUES_A_PREDICTION = 2**16  # bounds the memory of predicting


class Trainable(ABC):
    has_serial_names = False  # whether two models from one seed still differ in their Python values
    seed_states: list[Tensor] = []  # what Keras's random layers seed their generators from

    def __init__(self, model: Any, loss: Loss, training: Training, classes: int, device: str) -> None:
        self.model, self.loss, self.training, self.classes, self.device = model, loss, training, classes, device
        if not self.parameters():
            raise UserError("the model has no parameters to train")

    @abstractmethod
    def start_training(self, recordable: bool) -> None:
        """Make the optimiser."""

    @abstractmethod
    def step(self, batch: Batch, rate: float | Tensor) -> Tensor:
        """One update. Returns the batch's loss."""

    @abstractmethod
    def outputs(self, batch: Batch) -> Tensor:
        """Shaped like the targets, with a last axis of logits for classes."""

    @abstractmethod
    def parameters(self) -> list[Tensor]:
        """Those that are trained."""

    @abstractmethod
    def weights(self) -> Weights:
        """A copy of all that a freshly built model needs in order to predict as this one does."""

    @abstractmethod
    def load(self, weights: Weights) -> None: ...

    def predictions(self, batch: Batch) -> Tensor:
        """Numbers, or class probabilities."""
        return self.outputs(batch).softmax(-1) if self.classes else self.outputs(batch)

    @torch.no_grad()
    def evaluate(self, rows: Batch, probabilities: bool) -> Tensor:
        size = max(self.training.batch_size, _VALUES_A_PREDICTION // rows.inputs[0].numel())
        compute = self.predictions if probabilities else self.outputs
        self.model.eval()
        return torch.cat([compute(rows.take(slice(start, start + size))) for start in range(0, rows.rows, size)]).cpu()

    def shaped(self, outputs: Any, targets: Tensor) -> Tensor:
        """A wrong shape is refused, since a loss would broadcast it."""
        if not isinstance(outputs, Tensor):
            raise UserError(f"the model must return one tensor, not a {type(outputs).__name__}")
        outputs, shape = outputs.to(real_dtype(self.training)), targets.shape
        if self.classes == 2 and outputs.numel() == shape.numel():  # one logit, for the second class
            return torch.stack([torch.zeros_like(outputs), outputs], dim=-1).reshape(*shape, 2)
        wanted = torch.Size((*shape, self.classes)) if self.classes else shape
        flattened = outputs.ndim == 2 and outputs.numel() == wanted.numel() and len(outputs) == len(targets)
        if not flattened and [n for n in outputs.shape if n != 1] != [n for n in wanted if n != 1]:
            raise UserError(f"the model returns {list(outputs.shape)}, but the task needs {list(wanted)}")
        return outputs.reshape(wanted)


class TorchTrainable(Trainable):
    model: nn.Module

    def __init__(
        self, model: nn.Module, example: Batch, loss: Loss, training: Training, classes: int, device: str
    ) -> None:
        model = (model.double() if training.precision == "float64" else model.float()).to(device)
        self._takes_mask = bool(accepted(model.forward, mask=None))
        super().__init__(model, loss, training, classes, device)
        if any(map(nn.parameter.is_lazy, (*model.parameters(), *model.buffers()))):
            self.evaluate(example, probabilities=False)  # lazy layers take their shapes from a first call

    def start_training(self, recordable: bool) -> None:
        self.model.train()
        self.optimizer = make_optimizer(list(self.model.parameters()), self.training, recordable)

    def step(self, batch: Batch, rate: float | Tensor) -> Tensor:
        set_learning_rate(self.optimizer, rate)
        self.optimizer.zero_grad()
        loss = self.batch_loss(batch)
        loss.backward()
        if self.training.clip:
            nn.utils.clip_grad_norm_(self.model.parameters(), self.training.clip)
        self.optimizer.step()
        return loss.detach()

    def batch_loss(self, batch: Batch) -> Tensor:
        return self.loss(self.outputs(batch), batch.targets, batch.scored)

    def outputs(self, batch: Batch) -> Tensor:
        mask = {"mask": batch.mask} if self._takes_mask and batch.mask is not None else {}
        with torch.autocast(self.device, torch.bfloat16) if self.training.precision == "bfloat16" else nullcontext():
            return self.shaped(self.model(batch.inputs, **mask), batch.targets)

    def parameters(self) -> list[Tensor]:
        return [each for each in self.model.parameters() if each.requires_grad]

    def weights(self) -> Weights:
        return module_state(self.model)

    def load(self, weights: Weights) -> None:
        load_module_state(self.model, weights, self.device)
