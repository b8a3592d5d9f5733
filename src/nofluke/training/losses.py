"""The losses. A built-in one takes predictions, targets, and a mask of the targets that count unless all do."""

from collections.abc import Callable
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.nn import functional

from nofluke.config.imports import accepted, is_import_path, load_copy, option_names, parameters_of
from nofluke.config.objects import resolved
from nofluke.config.recipe import Training
from nofluke.errors import UserError, unknown
from nofluke.training.batches import Batch
from nofluke.training.outputs import Outputs

# How a user's loss is given the prediction: as the built-in losses are, as the model's own values in the targets' shape
# and with real numbers for targets, or untouched.
Form = Literal["logits", "reshaped", "returned"]
_TARGETS = ("y_true", "target", "targets", "labels")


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
    """Targets that an augmentation has mixed are probabilities."""
    logits, classes = outputs.flatten(0, -2), targets.flatten(0, -2 if targets.is_floating_point() else -1)
    if scored is None:
        return functional.cross_entropy(logits, classes)
    return _mean(functional.cross_entropy(logits, classes.clamp(min=0), reduction="none"), scored.flatten())


def _mean(values: Tensor, scored: Tensor) -> Tensor:
    return values.where(scored, 0).sum() / scored.sum().clamp(min=1)


LOSSES = {"mse": mse, "mae": mae, "relative": relative, "cross_entropy": cross_entropy}


class Loss:
    """Of a batch, given the model's outputs for it."""

    selects_targets = False  # whether it picks out the scored targets, whose number varies
    may_differentiate = False  # as a gradient penalty does

    def __init__(self, function: Callable[..., Tensor]) -> None:
        self.function = function

    def __call__(self, outputs: Outputs, batch: Batch, model: Any) -> Tensor:
        return self.function(outputs.prediction, batch.targets, batch.scored)

    def needs_only_predictions(self, outputs: Outputs) -> bool:
        return True


class UserLoss(Loss):
    """`function(output, target)` gets the scored targets, or with a `mask` argument whole rows."""

    def __init__(self, source: Any, options: dict[str, Any], form: Form) -> None:
        if isinstance(source, type):
            option_names(source, options)
            source, options = source(**options), {}
        if isinstance(source, nn.Module) and any(each.requires_grad for each in source.parameters()):
            raise UserError(
                "the loss has parameters of its own, and the optimiser is given only the model's. "
                "Move them into the model, which a loss gets through an argument named `model`, or freeze them."
            )
        super().__init__(source)
        called = source.forward if isinstance(source, nn.Module) else source
        option_names(called, options, positional=2)
        self._options, self._asked = options, list(accepted(called, 2, mask=None, model=None, inputs=None))
        self.form, self.selects_targets = form, "mask" not in self._asked
        self.may_differentiate = bool({"model", "inputs"} & set(self._asked))
        self.targets_first = any(each.name in _TARGETS for each in parameters_of(called)[:1])  # as in Keras

    def __call__(self, outputs: Outputs, batch: Batch, model: Any) -> Tensor:
        targets, scored = batch.targets, batch.scored
        one_output = self.form != "logits" and outputs.raw.numel() < outputs.prediction.numel()
        if one_output and targets.is_floating_point():  # an augmentation has mixed two classes
            targets = targets[..., 1]
        selects = self.selects_targets and scored is not None and not scored.all()

        def selected(values: Tensor) -> Tensor:
            return values[scored] if selects else values

        def shaped(values: Tensor) -> Tensor:
            like = outputs.prediction if values.numel() == outputs.prediction.numel() else targets
            return selected(values if self.form == "returned" else values.reshape(like.shape))

        prediction = selected(outputs.prediction) if self.form == "logits" else shaped(outputs.raw)
        mask = torch.ones_like(targets, dtype=torch.bool) if scored is None else scored
        offered = {"mask": mask, "model": model, "inputs": batch.inputs}
        asked = {name: offered[name] for name in self._asked}
        real_targets = targets.to(outputs.prediction.dtype) if self.form == "reshaped" else targets
        pair = [outputs.whole(prediction, shaped), selected(real_targets)]
        return self.function(*pair[:: -1 if self.targets_first else 1], **asked | self._options).mean()

    def needs_only_predictions(self, outputs: Outputs) -> bool:
        return outputs.place is None and self.form == "logits" and not self.may_differentiate


def loss_for(training: Training, classes: bool, form: Form = "logits") -> Loss:
    name = training.loss_name(classes)
    if is_import_path(name):
        return UserLoss(load_copy(name), resolved(training.loss_options), form)
    suitable = [each for each in LOSSES if (each == "cross_entropy") == classes]
    if name not in suitable:
        raise unknown(f"loss for {'classes' if classes else 'numbers'}", name, [*suitable, "file.py:function"])
    return Loss(LOSSES[name])
