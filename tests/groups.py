"""Run a training function as a study would, and as plain Python."""

from functools import partial

import numpy as np
import torch
from torch import nn

from nofluke.compiler.group import Group
from nofluke.data.seeds import seed_libraries


def seeded(function, seed):
    seed_libraries(seed)
    return function()


def in_a_group(function, seeds=(0, 1, 2), **settings):
    group = Group(function, **settings)
    return group.run([partial(seeded, function, seed) for seed in seeds]), group


def values_in(result):
    """Each tensor, array and number, with its type."""
    if isinstance(result, nn.Module):
        result = result.state_dict()
    if isinstance(result, dict | list | tuple):
        items = result.values() if isinstance(result, dict) else result
        return [value for item in items for value in values_in(item)]
    return [(type(result), result.detach() if isinstance(result, torch.Tensor) else result)]


def assert_same(found, expected, tolerance=0.0):
    for (kind, ours), (wanted, theirs) in zip(values_in(found), values_in(expected), strict=True):
        assert kind is wanted
        if isinstance(ours, torch.Tensor | np.ndarray | float | int):
            torch.testing.assert_close(ours, theirs, rtol=tolerance, atol=tolerance, equal_nan=True)
