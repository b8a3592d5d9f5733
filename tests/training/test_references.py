"""Small pieces of arithmetic, each against its formula written out or another library."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from jobs import job_for
from numpy.testing import assert_allclose, assert_array_equal
from scipy.linalg import fractional_matrix_power

import nofluke
from nofluke.config.training import Prepare, Training
from nofluke.data.preprocessing import Preprocessing
from nofluke.data.rows import Rows, TaskMetadata
from nofluke.data.seeds import Seeds
from nofluke.models.embeddings import LinearTokens, PeriodicTokens, PooledTokens
from nofluke.models.positions import Ramp, Sinusoidal
from nofluke.models.table_mlp import TableMLP, TableNetwork
from nofluke.models.trees import Trees
from nofluke.studies.last_digit.task import LastDigit
from nofluke.studies.positional.task import Teacher
from nofluke.training.batches import Epoch
from nofluke.training.schedules import factors


@pytest.mark.parametrize("width", [4, 5])
def test_the_sinusoidal_table_is_that_of_vaswani_and_others(width):
    expected = [
        [(math.cos if i % 2 else math.sin)(position / 10000 ** (2 * (i // 2) / width)) for i in range(width)]
        for position in range(7)
    ]
    assert_allclose(Sinusoidal().added(7, width), expected, atol=1e-6)


def test_the_ramp_rises_along_a_row():
    assert_allclose(Ramp().added(2, 2), [[0, 0.0025], [0.005, 0.0075]])


def test_each_token_is_made_of_its_own_weights():
    x, pooled, linear, periodic = torch.randn(2, 5), PooledTokens(5, 3, 2), LinearTokens(5, 3, 1), PeriodicTokens(5, 2)
    for row, token in np.ndindex(2, 2):
        own = slice(3 * token, 3 * token + 3)
        torch.testing.assert_close(pooled(x)[row, token], pooled.weight[own] @ x[row] + pooled.bias[own])
        torch.testing.assert_close(linear(x)[row, token], x[row, token] * linear.weight[token] + linear.bias[token])
        angle = x[row, token] * periodic.frequencies[token, 0]
        torch.testing.assert_close(periodic(x)[row, token], torch.stack([angle.sin(), angle.cos()]))


def test_whitening_is_the_inverse_square_root_of_the_correlations():
    inputs = np.random.default_rng(0).normal(size=(200, 3)) @ [[1, 2, 0], [0, 1, 5], [3, 0, 1]] + 7
    fitted = Preprocessing.fit(Prepare(inputs="whiten"), TaskMetadata(), Rows(inputs, inputs[:, 0]), Seeds(0, 0))
    standard = (inputs - inputs.mean(0)) / inputs.std(0)
    assert_allclose(fitted.inputs(inputs), standard @ fractional_matrix_power(np.corrcoef(inputs.T), -0.5), atol=1e-9)


@pytest.mark.parametrize(
    ("schedule", "after_warm_up"),
    [("constant", [1, 1, 1, 1]), ("linear", [1, 0.75, 0.5, 0.25]), ("cosine", [1, 0.8535534, 0.5, 0.1464466])],
)
def test_schedules(schedule, after_warm_up):
    training = Training(schedule=schedule, warmup=0.5, epochs=2)
    assert_allclose(factors(training, np.arange(8), Epoch(40, 10)), [0.25, 0.5, 0.75, 1, *after_warm_up], rtol=1e-6)


def test_a_rollout_lines_up_with_its_targets():
    """A sine wave obeys a linear recurrence exactly, so one step out of line would show as an error of about 0.07."""
    data = {"task": "waves", "points": 200, "test_curves": 2, "rollouts": [30]}
    scores = nofluke.compare({"line": "linear"}, data, replicates=1, workers=1).scores.set_index("variant")
    assert scores.loc["line", "rollout_30_rmse"] < 1e-3 < 0.1 < scores.loc["last_value", "rollout_30_rmse"]


def test_a_rollout_is_the_same_beside_a_longer_one():
    def score(rollouts):
        data = {"task": "waves", "points": 50, "test_curves": 2, "rollouts": rollouts}
        found = nofluke.compare({"net": "mlp"}, data, training={"epochs": 1}, replicates=1, workers=1).scores
        return found.set_index("variant").loc["net", "rollout_10_rmse"]

    assert score([10, 20]) == score([10])


def test_the_table_network_predicts_the_mean_of_the_members_that_it_trains():
    network, row = TableNetwork(TableMLP(members=4, dropout=0.0), 3, (2,)), torch.randn(1, 3)
    members = network.train()(row.expand(6, 3))
    torch.testing.assert_close(members[:2], members[4:])
    torch.testing.assert_close(network.eval()(row)[0], members[:4].mean(0))
    assert len(members[:4].unique(dim=0)) == 4


@pytest.mark.parametrize("task", [Teacher(train_rows=60, test_rows=20), LastDigit(train_rows=60, test_rows=20)])
def test_stored_trees_have_the_same_bytes_every_time_and_need_no_training_rows(task):
    job, trees = job_for(task, [0]), Trees(max_iter=3, min_samples_leaf=2)
    first, second = trees.fit(job), trees.fit(job)
    assert [each.tobytes() for each in first.weights[0].values()] == [
        each.tobytes() for each in second.weights[0].values()
    ]
    restored = trees.restore(replace(job, train=[job.train[0].take(slice(1))]), first.weights)
    assert_array_equal(restored.predict(job.validation), first.predict(job.validation))
    assert trees.can_restore(first.weights[0]) and not trees.can_restore({"skops, scikit-learn 0.1": np.zeros(1)})


def test_the_table_network_has_no_member_that_a_batch_leaves_untrained():
    assert TableMLP().build(job_for(Teacher(), batch_size=4)).members == 4
