"""Replicates share a large array, and score as they would with copies of their rows."""

import pickle
import sys

import numpy as np
import pytest
from loky.backend.reduction import dumps
from numpy.testing import assert_array_equal
from pandas.testing import assert_frame_equal
from sklearn.linear_model import Ridge
from torch import nn

import nofluke
from nofluke.config.training import DataConfig
from nofluke.data import shared_arrays
from nofluke.data.rows import Rows, TaskMetadata
from nofluke.project.storage import datasets

X = np.random.default_rng(0).normal(size=(300, 6)).astype(np.float32)
Y = X[:, 0] - X[:, 1]


class Spoiling(nn.Linear):
    def __init__(self):
        super().__init__(6, 1)

    def forward(self, x):
        return super().forward(x.mul_(2))


def nearest(train, test_inputs, seed):
    inputs, targets = train
    return targets[((test_inputs[:, None] - inputs) ** 2).sum(-1).argmin(1)]


def first_input(predicted, target, inputs):
    return inputs[:, 0].mean()


VARIANTS = {
    "compiled": {"model": Spoiling, "training": {"patience": 2, "eval_every": 5}},
    "plain": {"model": Spoiling, "training": {"compile": False}},
    "double": {"model": "mlp", "training": {"precision": "float64"}},
    "scaled": {"model": "mlp", "prepare": {"inputs": "standard"}},
    "ridge": Ridge(),
    "function": nearest,
}


def test_sharing_changes_no_score(monkeypatch):
    def compared():
        metrics = {"first_input": {"function": first_input, "higher_is_better": True}}
        return nofluke.compare(VARIANTS, (X, Y), replicates=2, workers=1, training={"epochs": 2}, metrics=metrics)

    copied = compared()
    monkeypatch.setattr(shared_arrays, "MOST_COPIED", 100)
    shared = compared()
    assert_frame_equal(shared.scores, copied.scores, check_exact=True)
    for name in VARIANTS:
        assert_array_equal(shared.load(name).predict(X), copied.load(name).predict(X))


@pytest.mark.parametrize("is_stored", [False, True])
def test_a_local_worker_is_sent_row_numbers_and_any_other_the_values(is_stored, tmp_path):
    table, numbers = np.random.default_rng(0).random((5000, 1000), dtype=np.float32), np.arange(5000)[::-1]
    if is_stored:
        splits = {"train": Rows(numbers[:9], np.zeros(9)), "test": Rows(numbers[9:], np.zeros(4991))}
        config = DataConfig(task="arrays", options={}, replicates=1, seed=0)
        datasets.StoredDataset.write(tmp_path / "rows", config, TaskMetadata(), [splits], table)
    shared = datasets.StoredDataset(tmp_path / "rows").table if is_stored else shared_arrays.in_shared_memory(table)
    selection = shared_arrays.select(shared, numbers)
    for sent in (dumps(selection), pickle.dumps(selection)):
        assert_array_equal(pickle.loads(sent), table[numbers])
    assert not isinstance(shared, np.memmap) or len(dumps(selection)) < table.nbytes / 100
    assert isinstance(shared, np.memmap) or sys.platform != "linux"
