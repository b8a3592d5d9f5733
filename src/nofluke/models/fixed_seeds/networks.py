"""Refuse a model's function that gives every replicate the same initial weights."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from nofluke.data.seeds import preserving_generators, seed_libraries
from nofluke.models.fixed_seeds.source_lines import copies_error, lines_of, reachable, seeding_in

_WRITES_OF_INITIALISERS = 4  # at most. A weight that has been written to more often has been trained


class _Start(NamedTuple):
    weights: list[Tensor]  # that are trained, and are not all one value as a bias may be
    is_lazy: bool  # whether it draws its weights only when it first sees rows
    seed: int  # that it left PyTorch with
    drew: bool


def refuse_same_start(name: str, build: Callable[[], Any], code: list[Any]) -> None:
    """Raise if a fixed seed gives every replicate the same initial weights.

    Weights that it loads from a file or sets by a formula are meant to be the same.
    """
    with preserving_generators():
        first, second = _start(build, 2**30), _start(build, 2**30 + 1)
    same_count = len(first.weights) == len(second.weights)
    if not (same_count and all(map(torch.equal, first.weights, second.weights, strict=True))):
        return
    used, what = reachable(*code), f"{name} gives every replicate the same initial weights"
    lines = seeding_in(lines_of(used)).fixed
    if (first.weights and lines) or (first.seed == second.seed and (first.weights or first.is_lazy)):
        raise copies_error(what, lines, "Remove that seed: each replicate's generators are seeded already.")
    given = [weight for model in used if isinstance(model, nn.Module) for weight in model.parameters()]
    if first.weights and not first.drew and given and not any(map(_is_trained, given)):
        raise copies_error(what, [], "It returns a model that was made outside it: make the model inside the function.")


def _start(build: Callable[[], Any], seed: int) -> _Start:
    seed_libraries(seed)
    before, model = torch.get_rng_state(), build()
    weights = model.parameters() if isinstance(model, nn.Module) else []
    trained = [weight for weight in weights if weight.requires_grad]
    ready = [weight.detach() for weight in trained if not nn.parameter.is_lazy(weight)]
    varied = [weight for weight in ready if weight.numel() > 1 and (weight != weight.flatten()[0]).any()]
    is_lazy = len(ready) < len(trained) or not getattr(model, "built", True)
    return _Start(varied, is_lazy, torch.initial_seed(), not torch.equal(before, torch.get_rng_state()))


def _is_trained(weight: Tensor) -> bool:
    return weight.grad is not None or weight._version > _WRITES_OF_INITIALISERS
