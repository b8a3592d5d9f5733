"""The losses. A built-in one takes predictions, targets, and a mask of the targets that count unless all do."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from nofluke.config.imports import accepted, is_code, load_copy, option_names, parameters_of
from nofluke.config.objects import unwrapped
from nofluke.config.training import Training
from nofluke.errors import UserError, unknown
from nofluke.training.batches import Batch
from nofluke.training.pytorch.outputs import Outputs

_TARGETS = ("y_true", "target", "targets", "labels")
_LOSSES_OF_LOGITS = (nn.CrossEntropyLoss.forward, nn.NLLLoss.forward, functional.cross_entropy, functional.nll_loss)
_LOSSES_OF_ONE_LOGIT = (nn.BCEWithLogitsLoss.forward, functional.binary_cross_entropy_with_logits)


def mse(outputs: Tensor, targets: Tensor, scored: Tensor | None) -> Tensor:
    return functional.mse_loss(outputs, targets) if scored is None else _mean((outputs - targets).square(), scored)


def mae(outputs: Tensor, targets: Tensor, scored: Tensor | None) -> Tensor:
    return functional.l1_loss(outputs, targets) if scored is None else _mean((outputs - targets).abs(), scored)


def relative(outputs: Tensor, targets: Tensor, scored: Tensor | None) -> Tensor:
    """The norm of the batch's errors over the norm of its targets."""
    if scored is not None:
        outputs, targets = outputs * scored, targets * scored
    return (outputs - targets).norm() / targets.norm()


def cross_entropy(outputs: Tensor, targets: Tensor, scored: Tensor | None) -> Tensor:
    """The cross-entropy of logits, against classes or against probabilities that an augmentation has mixed."""
    logits, classes = outputs.flatten(0, -2), targets.flatten(0, -2 if targets.is_floating_point() else -1)
    if scored is None:
        return functional.cross_entropy(logits, classes)
    return _mean(functional.cross_entropy(logits, classes.clamp(min=0), reduction="none"), scored.flatten())


def _mean(values: Tensor, scored: Tensor) -> Tensor:
    return values.where(scored, 0).sum() / scored.sum().clamp(min=1)


LOSSES = {"mse": mse, "mae": mae, "relative": relative, "cross_entropy": cross_entropy}


class Loss:
    """A built-in loss of a batch, given the model's outputs for it."""

    selects_targets = False  # whether it picks out the scored targets, whose number varies
    may_differentiate = False  # as a gradient penalty does

    def __init__(self, function: Callable[..., Tensor]) -> None:
        self.function = function

    def __call__(self, outputs: Outputs, batch: Batch, model: Any) -> Tensor:
        return self.function(outputs.prediction, batch.targets, batch.scored)


class UserLoss(Loss):
    """A user's `function(output, target)`, which gets the model's own values in the shape of the targets."""

    def __init__(self, source: Any, options: dict[str, Any], classes: bool, flat_targets: bool, one_hot: bool) -> None:
        if isinstance(source, type):
            option_names(source, options)
            source, options = source(**options), {}
        if isinstance(source, nn.Module) and any(weight.requires_grad for weight in source.parameters()):
            raise UserError(
                "the loss has parameters of its own, and the optimiser is given only the model's. "
                "Move them into the model, which a loss gets through an argument named `model`, or freeze them."
            )
        super().__init__(source)
        called = source.forward if isinstance(source, nn.Module) else source
        option_names(called, options, positional=2)
        self._options, self._asked = options, list(accepted(called, 2, mask=None, model=None, inputs=None))
        self._classes, self.flat_targets, self.selects_targets = classes, flat_targets, "mask" not in self._asked
        self._one_hot = one_hot
        self.may_differentiate = bool({"model", "inputs"} & set(self._asked))
        self._targets_first = any(parameter.name in _TARGETS for parameter in parameters_of(called)[:1])  # as in Keras
        unbound = called.func if isinstance(called, partial) else getattr(called, "__func__", called)
        self._takes_logits = classes and unbound in _LOSSES_OF_LOGITS
        self._takes_one_logit = classes and not one_hot and unbound in _LOSSES_OF_ONE_LOGIT

    def __call__(self, outputs: Outputs, batch: Batch, model: Any) -> Tensor:
        logits = outputs.prediction
        shape = logits.shape[:-1] if self._classes else logits.shape  # of the targets, unless they are mixed

        def selected(values: Tensor) -> Tensor:
            if self.selects_targets and batch.scored is not None and not batch.scored.all():
                return values[batch.scored]
            is_flat = self._takes_logits or (self.flat_targets and self.selects_targets)
            return values.flatten(0, len(shape) - 1) if is_flat else values

        if self._takes_logits:
            output, target = selected(logits), selected(batch.targets)
        elif self._takes_one_logit and logits.shape[-1] == 2:
            output, target = selected(logits[..., 1] - logits[..., 0]), selected(_second_class(batch, logits))
        else:
            one_output = outputs.raw.numel() < logits.numel()

            def shaped(values: Tensor) -> Tensor:
                return selected(values.reshape(shape if one_output else logits.shape))

            output = outputs.whole(shaped(outputs.raw.to(logits.dtype)), shaped)
            targets = _probabilities(batch, logits) if self._one_hot else batch.targets
            target = selected(_second_class(batch, logits) if one_output else targets)
        mask = logits.new_ones(shape, dtype=torch.bool) if batch.scored is None else batch.scored
        return self._value(output, target, {"mask": mask, "model": model, "inputs": batch.inputs})

    def _value(self, output: Any, target: Tensor, offered: dict[str, Any]) -> Tensor:
        pair = (target, output) if self._targets_first else (output, target)
        asked = {name: offered[name] for name in self._asked}
        try:
            return self.function(*pair, **asked | self._options).mean()
        except (RuntimeError, IndexError, ValueError) as error:
            given = f"an output of shape {list(output.shape)} and " if isinstance(output, Tensor) else ""
            error.add_note(f"The loss was given {given}targets of shape {list(target.shape)}, as {target.dtype}.")
            raise


def _probabilities(batch: Batch, logits: Tensor) -> Tensor:
    """Return each class's probability at each target: one-hot, unless an augmentation has mixed them."""
    if batch.targets.is_floating_point():
        return batch.targets
    return (batch.targets[..., None] == torch.arange(logits.shape[-1], device=logits.device)).to(logits.dtype)


def _second_class(batch: Batch, logits: Tensor) -> Tensor:
    """Return the second class's probability at each target: 0 or 1, unless an augmentation has mixed them."""
    return batch.targets[..., 1] if batch.targets.is_floating_point() else batch.targets.to(logits.dtype)


def loss_for(training: Training, classes: bool, flat_targets: bool = False, one_hot: bool = False) -> Loss:
    name = training.loss_name(classes)
    if is_code(name):
        return UserLoss(load_copy(name), unwrapped(training.loss_options), classes, flat_targets, one_hot)
    suitable = [known for known in LOSSES if (known == "cross_entropy") == classes]
    if name not in suitable:
        raise unknown(f"loss for {'classes' if classes else 'numbers'}", name, [*suitable, "file.py:function"])
    return Loss(LOSSES[str(name)])
