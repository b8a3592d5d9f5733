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


def assert_compiled_as_plain(function):
    results, group = in_a_group(function)
    assert (group.compiled, group.reasons) == (True, set())
    assert_same(results, [seeded(function, seed) for seed in range(3)], tolerance=5e-5)
    return results


def assert_as_written(function, why, replicates=3):
    results, group = in_a_group(function, range(replicates))
    assert_same(results, [seeded(function, seed) for seed in range(replicates)])
    assert [why in reason for reason in group.reasons] == [True]
