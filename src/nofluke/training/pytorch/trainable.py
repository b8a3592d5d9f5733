"""One replicate's model, with its loss and optimiser. Its `step` defines what training means."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from itertools import chain
from math import prod
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from nofluke.compiler.options import Options
from nofluke.compiler.step import Step
from nofluke.config.imports import accepted, is_code
from nofluke.config.training import Training
from nofluke.errors import UserError
from nofluke.training.batches import Batch, real_dtype
from nofluke.training.learner import Weights
from nofluke.training.pytorch.augmentation import Augmentation
from nofluke.training.pytorch.losses import Loss
from nofluke.training.pytorch.module_state import ModuleState
from nofluke.training.pytorch.optimizers import make_optimizer
from nofluke.training.pytorch.outputs import Outputs, Squashes, outputs_of
from nofluke.training.pytorch.user_optimizers import make_user_optimizer, needs_closure
from nofluke.training.schedules import has_scheduler

# These bound the memory of one call on many rows.
_INPUT_VALUES = 2**16
_OUTPUT_VALUES = 2**22
_FLAT_ROWS = 512  # fewer rows of plain numbers would leave most of a call's time to Python

Rates = Sequence[float] | None  # for each parameter group. None leaves them to the optimiser


class Setup(NamedTuple):
    """What a `Trainable` is made with, besides its model."""

    example: Batch
    loss: Loss
    augmentation: Augmentation | None
    training: Training
    classes: int
    device: str
    squashes: Squashes


class Trainable(ABC):
    is_recordable = False  # whether its steps may be compiled
    varying: frozenset[str] = frozenset()  # attributes that its library gives each replicate its own value of
    seed_states: list[Tensor] = []  # what Keras's random layers seed their generators from
    base_rates: tuple[float, ...]  # of each parameter group, before any schedule

    def __init__(self, model: Any, setup: Setup) -> None:
        self.model, self.loss, self.augmentation = model, setup.loss, setup.augmentation
        self.training, self.classes, self.device = setup.training, setup.classes, setup.device
        self.squashes = setup.squashes
        if not self.parameters():
            raise UserError("the model has no parameters to train")

    def start_training(self, recordable: bool) -> None:
        self.is_recordable = recordable
        self._make_optimizer()

    def marked[**P, R](self, function: Callable[P, R], options: Options) -> Step[P, R]:
        """Mark a function of this model as a step."""
        options = options._replace(compiled=self.is_recordable, varying=self.varying)
        return Step(function, options._replace(seed_states=tuple(self.seed_states)))

    @abstractmethod
    def _make_optimizer(self) -> None:
        """Make the optimiser, and set `base_rates`."""

    @abstractmethod
    def step(self, batch: Batch, rates: Rates) -> Tensor:
        """One update. Returns the batch's loss."""

    @abstractmethod
    def outputs(self, batch: Batch) -> Outputs: ...

    @abstractmethod
    def parameters(self) -> list[Tensor]:
        """List the parameters that are trained."""

    @abstractmethod
    def weights(self) -> Weights:
        """A copy of all that a freshly built model needs in order to predict as this one does."""

    @abstractmethod
    def load(self, weights: Weights) -> None: ...

    def finish_training(self, best: Weights | None) -> None:
        """Keep the weights of an earlier step, which were taken in evaluation mode, or else the last ones."""
        if best:
            self.model.eval()
            self.load(best)
        else:
            self._finalise_weights()
        self.model.train()  # the mode that a fresh model will be given these weights in

    @abstractmethod
    def _finalise_weights(self) -> None:
        """Put in the averages that an optimiser has kept."""

    @contextmanager
    def with_averaged_weights(self) -> Iterator[None]:
        """Within it, the model has the weights that its optimiser keeps for predicting, if there are any."""
        yield

    @contextmanager
    def evaluating(self) -> Iterator[None]:
        with self.with_averaged_weights():
            self.model.eval()
            yield
        self.model.train()

    def augmented(self, batch: Batch, step: int) -> Batch:
        return self.augmentation(batch, self.classes, step) if self.augmentation else batch

    def batch_loss(self, batch: Batch) -> Tensor:
        return self.loss(self.outputs(batch), batch, self.model)

    def logits(self, batch: Batch) -> Tensor:
        """Return the logits, or for a task without classes the predicted numbers."""
        return self.outputs(batch).prediction

    def predictions(self, batch: Batch) -> Tensor:
        """Numbers, or class probabilities."""
        logits = self.logits(batch)
        return logits.softmax(-1) if self.classes else logits

    @torch.no_grad()
    def predict(self, rows: Batch) -> Tensor:
        self.model.eval()
        predicted = (self.predictions(part.copy()) for part in self.parts_to_predict(rows))
        first = next(predicted)
        # Small results that lay between large temporaries would keep their memory from being used again.
        whole = first.new_empty(rows.rows, *first.shape[1:], device="cpu")
        for stretch, values in zip(whole.split(len(first)), chain([first], predicted), strict=True):
            stretch.copy_(values)
        return whole

    def parts_to_predict(self, rows: Batch) -> list[Batch]:
        size = _INPUT_VALUES // prod(rows.inputs.shape[1:])
        if rows.inputs.ndim == 2 and rows.inputs.is_floating_point():
            size = max(size, min(_FLAT_ROWS, 4 * size))
        return self._parts(rows, size)

    def validation_loss(self, rows: Batch) -> float:
        """Return the loss of all the rows at once, or if they are many, its mean over large parts of them."""
        parts = self._parts(rows, self.rows_at_once(rows))
        counts = [part.rows if part.scored is None else part.scored.sum().item() for part in parts]
        with torch.set_grad_enabled(self.loss.may_differentiate):
            total = sum(self.batch_loss(part.copy()).item() * count for part, count in zip(parts, counts, strict=True))
        return total / max(sum(counts), 1)

    def rows_at_once(self, rows: Batch) -> int:
        return _OUTPUT_VALUES // max(rows.targets[0].numel() * max(self.classes, 1), 4 * rows.inputs[0].numel())

    def shaped(self, returned: Any, targets: Tensor) -> Outputs:
        mixed = self.classes and targets.is_floating_point()  # by an augmentation, into probabilities
        shape = targets.shape[: -1 if mixed else None]
        squash = self.squashes.training if self.model.training else self.squashes.predicting
        return outputs_of(returned, shape, self.classes, real_dtype(self.training), squash)

    def _parts(self, rows: Batch, size: int) -> list[Batch]:
        return rows.split(max(size, self.training.batch_size))


class TorchTrainable(Trainable):
    model: nn.Module
    optimizer: Any

    def __init__(self, model: nn.Module, setup: Setup) -> None:
        for module in (part for part in (model, setup.loss.function) if isinstance(part, nn.Module)):
            (module.double() if setup.training.precision == "float64" else module.float()).to(setup.device)
        self._takes_mask = bool(accepted(model.forward, mask=None))
        super().__init__(model, setup)
        if any(map(nn.parameter.is_lazy, (*model.parameters(), *model.buffers()))):
            self.predict(setup.example)  # lazy layers take their shapes from a first call
        self._state = ModuleState(model)

    def _make_optimizer(self) -> None:
        self.model.train()
        if is_code(self.training.optimizer):
            self.optimizer = make_user_optimizer(self.model, self.training)
        else:
            is_fused = self.is_recordable and not has_scheduler(self.training)
            self.optimizer = make_optimizer(list(self.model.parameters()), self.training, is_fused)
        self.base_rates = tuple(float(group["lr"]) for group in self._groups()) or (1.0,)
        self._with_closure = needs_closure(self.optimizer)
        # Schedule-free optimisers have modes, as models do.
        self._has_modes = all(callable(getattr(self.optimizer, name, None)) for name in ("train", "eval"))
        if self._has_modes:
            self.optimizer.train()

    def step(self, batch: Batch, rates: Rates) -> Tensor:
        def gradients() -> Tensor:
            self.optimizer.zero_grad()
            loss = self.batch_loss(batch)
            loss.backward()
            if self.training.clip:
                nn.utils.clip_grad_norm_(self.model.parameters(), self.training.clip)
            return loss.detach()

        for group, rate in zip(self._groups(), rates or (), strict=False):
            if isinstance(group["lr"], Tensor):
                group["lr"].fill_(rate)
            else:
                group["lr"] = rate
        if self._with_closure:
            loss = torch.as_tensor(self.optimizer.step(gradients))
        else:
            loss = gradients()
            self.optimizer.step()
        self.optimizer.zero_grad()  # so that a compiled step need not keep the gradients
        return loss

    def _finalise_weights(self) -> None:
        if self._has_modes:
            self.optimizer.eval()

    @contextmanager
    def with_averaged_weights(self) -> Iterator[None]:
        trained = [(weight, weight.detach().clone()) for weight in self.parameters()] if self._has_modes else []
        self._finalise_weights()
        yield
        if self._has_modes:
            self.optimizer.train()
        for weight, values in trained:  # going there and back would round them
            weight.detach().copy_(values)

    def outputs(self, batch: Batch) -> Outputs:
        mask = {"mask": batch.mask} if self._takes_mask and batch.mask is not None else {}
        with torch.autocast(self.device, torch.bfloat16) if self.training.precision == "bfloat16" else nullcontext():
            return self.shaped(self.model(batch.inputs, **mask), batch.targets)

    def parameters(self) -> list[Tensor]:
        return [weight for weight in self.model.parameters() if weight.requires_grad]

    def weights(self) -> Weights:
        return self._state.save()

    def load(self, weights: Weights) -> None:
        self._state.load(weights, self.device)

    def _groups(self) -> list[dict[str, Any]]:
        return [group for group in self.optimizer.param_groups if group.get("lr") is not None]
