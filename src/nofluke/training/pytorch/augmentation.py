"""A user's function of a training batch."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from nofluke.config.imports import accepted, load_copy, option_names, parameters_of
from nofluke.config.objects import Source, unwrapped
from nofluke.config.training import Training
from nofluke.data.seeds import Seeds
from nofluke.errors import UserError
from nofluke.training.batches import Batch

_OFFERED = ("mask", "step", "rng", "generator")


class Augmentation:
    """A user's augmentation, for one replicate.

    `function(inputs)` or `function(inputs, targets)` returns new inputs, and may add targets and a mask.
    """

    def __init__(self, source: Source, training: Training, seeds: Seeds) -> None:
        self._source, function, options = source, load_copy(source), unwrapped(training.augment_options)
        if isinstance(function, type):
            option_names(function, options)
            function, options = function(**options), {}
        called = getattr(function, "forward", function)
        self._takes_targets = _takes_targets(called, options)
        option_names(called, options, positional=2 if self._takes_targets else 1)
        # With no generator, PyTorch draws from its global one, which is the replicate's own and can be compiled.
        self._arguments = accepted(called, 1, rng=seeds.rng("augment"), generator=None) | options
        self._function = function
        self._asked = [name for name in accepted(called, 1, mask=None, step=None) if name not in options]
        self._idle_states: dict[torch.Generator, Tensor] = {}  # of the stream that is not in use

    def draw_apart(self, seed: int, device: str) -> None:
        """Give it its own random stream, so that variants see the same batches whatever their dropout draws.

        A compiled step needs none, since its draws are numbered and the augmentation's come first.
        """
        on_gpu = [torch.cuda.default_generators[torch.cuda.current_device()]] if device == "cuda" else []
        for generator in (torch.default_generator, *on_gpu):
            self._idle_states[generator] = torch.Generator(generator.device).manual_seed(seed).get_state()

    def _swap_streams(self) -> None:
        for generator, state in self._idle_states.items():
            self._idle_states[generator] = generator.get_state()
            generator.set_state(state)

    def __call__(self, batch: Batch, classes: int, step: int) -> Batch:
        offered = {"mask": batch.mask, "step": step}
        given = (batch.inputs, batch.targets) if self._takes_targets else (batch.inputs,)
        self._swap_streams()
        returned = self._function(*given, **self._arguments, **{name: offered[name] for name in self._asked})
        self._swap_streams()
        match returned:
            case Tensor():
                return batch._replace(inputs=returned)
            case (Tensor() as inputs, Tensor() as targets):
                mask = batch.mask
            case (Tensor() as inputs, Tensor() as targets, Tensor() | None as mask):
                pass
            case _:
                raise UserError(f"{self._source} must return inputs, (inputs, targets) or (inputs, targets, mask)")
        if mask is not None and len(mask) != len(inputs):
            raise UserError(f"{self._source} changes the batch's size, so it must return (inputs, targets, mask)")
        if targets is batch.targets and mask is batch.mask and batch.scored is None:
            return batch._replace(inputs=inputs)
        if classes and targets.is_floating_point():
            targets = self._for_each_class(targets, batch.targets.shape[1:], classes)
        return Batch(inputs, targets, mask, _scored(batch, targets, mask, classes))

    def _for_each_class(self, probabilities: Tensor, shape: torch.Size, classes: int) -> Tensor:
        """Return mixed targets as a probability for each class.

        Of two classes, the second's probability alone will do. `shape` is that of a row's classes.
        """
        if probabilities.shape[1:].numel() != shape.numel():
            return probabilities
        if classes > 2:
            raise UserError(f"{self._source} must return whole classes, or a probability for each of the {classes}")
        second = probabilities.reshape(-1, *shape)
        return torch.stack([1 - second, second], dim=-1)


def _takes_targets(function: Callable[..., Any], options: dict[str, Any]) -> bool:
    """Whether a function's second argument is for the targets, and is no option."""
    positional = [
        parameter for parameter in parameters_of(function) if parameter.kind <= parameter.POSITIONAL_OR_KEYWORD
    ]
    if len(positional) < 2 or positional[1].name in (*options, *_OFFERED):
        return False
    return positional[1].default is positional[1].empty or positional[1].name in ("targets", "y")


def _scored(before: Batch, targets: Tensor, mask: Tensor | None, classes: int) -> Tensor | None:
    """Mark the augmented targets that count.

    As in a task, padding and negative classes are not scored. Probabilities cannot show that they were negative.
    """
    if classes and targets.is_floating_point():
        return before.scored
    scored = targets >= 0 if classes else None
    if mask is None or targets.shape[:2] != mask.shape:
        return scored
    real = mask.reshape(mask.shape + (1,) * (targets.ndim - 2)).expand_as(targets)
    return real if scored is None else scored & real
