"""Users' code that relies on what is new in Python."""

import multiprocessing
import subprocess
import sys
import warnings
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pytest
from pandas.testing import assert_frame_equal
from torch import nn

import nofluke

if TYPE_CHECKING:
    from numpy.typing import NDArray
    from torch import Tensor


def test_annotations_may_name_what_only_a_type_checker_imports(monkeypatch):
    @dataclass
    class Centre:
        value: NDArray | None

    class Rows(NamedTuple):
        inputs: NDArray
        targets: NDArray

    def task(rng, rows) -> tuple[NDArray, NDArray]:
        inputs = rng.normal(size=(rows, 3))
        return inputs, inputs.sum(1)

    def mean(train: Rows, test_inputs: NDArray, seed: int) -> NDArray:
        return np.full(len(test_inputs), Centre(Rows(*train).targets.mean()).value)

    class Line(nn.Module):
        def __init__(self, start: Tensor | None = None):
            super().__init__()
            self.layer = nn.Linear(3, 1)

        def forward(self, inputs: Tensor) -> Tensor:
            return self.layer(inputs)

    def scores():
        return nofluke.compare(
            {"mean": mean, "line": Line}, task, replicates=2, workers=1, training={"steps": 2}
        ).scores

    forked = scores()
    assert forked.query("variant == 'mean'").mae.tolist() == forked.query("variant == 'constant'").mae.tolist()
    monkeypatch.setitem(sys.modules, "polars", sys)  # so that the workers start afresh
    assert_frame_equal(scores(), forked)
    with pytest.raises(NameError):
        mean.__annotations__  # noqa: B018


@pytest.mark.skipif(sys.platform != "linux", reason="only there are the workers forked")
def test_a_function_may_start_processes_of_its_own_and_no_fork_is_warned_of():
    def run(seed):
        with multiprocessing.Pool(1) as pool:
            return {"mse": pool.apply(abs, [-seed])}

    with warnings.catch_warnings(record=True, action="always") as caught:
        scores = nofluke.compare({"pooled": {"run": run}}, metrics={"mse": {}}, replicates=2, workers=1).scores
    assert scores.mse.nunique() == 2
    assert [each.message for each in caught if "fork" in str(each.message)] == []


def test_an_error_in_a_function_that_was_piped_to_the_prompt_names_its_line():
    typed = """import json, nofluke
def run(seed):
    return json.loads("{")

nofluke.compare({"broken": {"run": run}}, metrics={"mse": {}}, replicates=2, workers=1)
"""
    shown = subprocess.run([sys.executable, "-i"], input=typed, capture_output=True, text=True).stderr
    assert ", line 2, in run\n" in shown.rpartition("UserError")[2]


def test_a_command_ends_without_a_librarys_list_of_leaks_but_with_pythons_last_words():
    program = """
import atexit, sys
atexit.register(lambda: print("last words", file=sys.stderr))
import torch._dynamo  # which loads Triton, where that is installed
from nofluke.cli import main
main()
"""
    ended = subprocess.run([sys.executable, "-c", program, "--version"], capture_output=True, text=True, check=True)
    assert ended.stderr == "last words\n"
