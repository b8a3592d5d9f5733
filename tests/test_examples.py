"""The examples that bring their own loop do what they say, and their steps compile."""

from functools import partial
from runpy import run_path

import pytest
import torch
from projects import ROOT

from nofluke.compiler.group import Group


def example(file):
    return run_path(str(ROOT / "examples" / file))


@pytest.mark.parametrize(
    ("file", "options"),
    [
        ("lottery/lottery.py", {"rounds": 1, "steps": 40}),
        ("physics/poisson.py", {"activation": "sine", "steps": 40}),
        ("cartpole/cartpole.py", {"baseline": True, "steps": 6}),
    ],
)
def test_its_steps_compile(file, options):
    train = example(file)["train"]
    group = Group(train)
    group.run([partial(train, seed, **options) for seed in range(2)])
    assert (group.compiled, group.reasons) == (True, set())


@pytest.mark.parametrize("pruning", ["magnitude", "random"])
def test_four_rounds_leave_a_sixteenth_of_the_weights(pruning):
    assert example("lottery/lottery.py")["train"](0, pruning, steps=2)["weights"] == (64 * 64 + 64 * 10) / 16


def test_the_solution_solves_poissons_equation():
    poisson, x = example("physics/poisson.py"), torch.linspace(-1, 1, 101, dtype=torch.float64)
    assert poisson["residual"](poisson["solution"], x) < 1e-20
    assert poisson["solution"](x[[0, -1]]).abs().max() < 1e-12
