"""A user's function of a training batch."""

from collections.abc import Callable
from typing import Any

from torch import Tensor

from nofluke.config.imports import accepted, load, option_names, parameters_of
from nofluke.config.objects import resolved
from nofluke.config.recipe import Training
from nofluke.data.seeds import Seeds
from nofluke.errors import UserError
from nofluke.training.batches import Batch

_OFFERED = ("mask", "rng", "generator")


class Augmentation:
    """`function(inputs)` or `function(inputs, targets)` returns new inputs, or new inputs and targets."""

    def __init__(self, source: str, training: Training, seeds: Seeds) -> None:
        self._source, function, options = source, load(source), resolved(training.augment_options)
        if isinstance(function, type):
            option_names(function, options)
            function, options = function(**options), {}
        called = getattr(function, "forward", function)
        self._takes_targets = _takes_targets(called, options)
        option_names(called, options, positional=2 if self._takes_targets else 1)
        # With no generator, PyTorch draws from its global one, which is the replicate's own and can be compiled.
        self._arguments = accepted(called, 1, rng=seeds.rng("augment"), generator=None) | options
        self._function, self._takes_mask = function, bool(accepted(called, 1, mask=None))

    def __call__(self, batch: Batch) -> Batch:
        given = (batch.inputs, batch.targets) if self._takes_targets else (batch.inputs,)
        returned = self._function(*given, **self._arguments, **({"mask": batch.mask} if self._takes_mask else {}))
        match returned:
            case Tensor():
                return batch._replace(inputs=returned)
            case (Tensor() as inputs, Tensor() as targets):
                return batch._replace(inputs=inputs, targets=targets, scored=_scored(batch, targets))
        raise UserError(f"{self._source} must return a tensor of inputs, or the tensors (inputs, targets)")


def _takes_targets(function: Callable[..., Any], options: dict[str, Any]) -> bool:
    """Whether its second argument is for them, and is no option."""
    positional = [each for each in parameters_of(function) if each.kind <= each.POSITIONAL_OR_KEYWORD]
    if len(positional) < 2 or positional[1].name in (*options, *_OFFERED):
        return False
    return positional[1].default is positional[1].empty or positional[1].name in ("targets", "y")


def _scored(batch: Batch, targets: Tensor) -> Tensor | None:
    """As in a task, a negative class is not scored."""
    if targets is batch.targets or targets.is_floating_point():
        return batch.scored
    return targets >= 0 if batch.scored is None else batch.scored & (targets >= 0)
