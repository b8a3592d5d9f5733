"""A loaded model is the one that was scored, wherever it keeps what it has learnt."""

import os
import warnings
from collections import deque
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from projects import Project
from sklearn.preprocessing import StandardScaler
from torch import nn

import nofluke
from nofluke.config.params import to_yaml
from nofluke.errors import UserError
from nofluke.training.pytorch.module_state import ModuleState

X = np.random.default_rng(0).normal(50, 10, (160, 2)).astype(np.float32)
Y = (X[:, 0] - 50) / 10
DATA = {"task": "arrays", "inputs": X[:96], "targets": Y[:96], "test_inputs": X[96:], "test_targets": Y[96:]}


class Centred(nn.Module):
    """Subtracts a mean that it learns outside its parameters."""

    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(2, 1)
        self.start()

    def start(self):
        pass

    def forward(self, x):
        if self.training:
            self.learn(x.mean(0))
        return self.layer((x - self.mean()) / 10)


class InATuple(Centred):
    def start(self):
        self.stats = ("mean", (torch.zeros(2),))

    def learn(self, mean):
        self.stats[1][0].lerp_(mean, 0.5)

    def mean(self):
        return self.stats[1][0]


class Moments(NamedTuple):
    mean: torch.Tensor


@dataclass(slots=True)
class Record:
    mean: list


class InANewNamedTuple(Centred):
    stats = None

    def learn(self, mean):
        self.stats = Moments(mean)

    def mean(self):
        return self.stats.mean


class InANewRecord(Centred):
    def learn(self, mean):
        self.stats = Record(mean.tolist())

    def mean(self):
        return torch.tensor(self.stats.mean)


class InAQueue(Centred):
    def start(self):
        self.means = deque(maxlen=3)

    def learn(self, mean):
        self.means.append(mean)

    def mean(self):
        return sum(self.means) / len(self.means)


class UnderNewKeys(Centred):
    def start(self):
        self.means, self.latest = {}, ""

    def learn(self, mean):
        self.latest = f"batch {len(self.means)}"
        self.means[self.latest] = mean.numpy()

    def mean(self):
        return torch.from_numpy(self.means[self.latest])


class InAClosure(Centred):
    def start(self):
        kept = None

        def learn(mean):
            nonlocal kept
            kept = mean

        self.learn, self.mean = learn, lambda: kept


class OnAStockLayer(Centred):
    def start(self):
        self.holder = nn.LeakyReLU()

    def learn(self, mean):
        self.holder.negative_slope = float(mean[0])

    def mean(self):
        return self.holder.negative_slope


class InAScaler(Centred):
    def start(self):
        self.scaler = StandardScaler()

    def learn(self, mean):
        self.scaler.partial_fit(mean[None].numpy())

    def mean(self):
        return torch.from_numpy(self.scaler.mean_).float()


class InANewScaler(InAScaler):
    def start(self):
        self.scaler = None

    def learn(self, mean):
        self.scaler = StandardScaler().fit(mean[None].numpy())


KEPT = {"mean": torch.zeros(2)}


class InAGlobal(Centred):
    def learn(self, mean):
        KEPT["mean"] = mean

    def mean(self):
        return KEPT["mean"]


def in_a_keras_layer():
    import keras

    class Centring(keras.layers.Layer):
        def __init__(self):
            super().__init__()
            self.stats = (torch.zeros(2),)

        def call(self, x, training=False):
            if training:
                self.stats[0].lerp_(x.mean(0), 0.5)
            return (x - self.stats[0]) / 10

    return keras.Sequential([Centring(), keras.layers.Dense(1)])


class Noisy(nn.Linear):
    def __init__(self):
        super().__init__(2, 1)

    def forward(self, x):
        return super().forward(x - x.mean(0)) + torch.randn(len(x), 1)


def trained(model, data=DATA, **training):
    return nofluke.compare({"own": model}, data, replicates=2, workers=1, training={"epochs": 3, **training})


def assert_loads_as_scored(result, data=DATA):
    error = result.load("own", 1).predict(data["test_inputs"]) - data["test_targets"]
    scored = result.scores.query("variant == 'own' and replicate == 1")["mse"].item()
    assert np.mean(error**2) == pytest.approx(scored, rel=1e-4)


STORED = [InATuple, InANewNamedTuple, InANewRecord, InAQueue, UnderNewKeys, InAClosure, OnAStockLayer, InAScaler]


@pytest.mark.parametrize("model", [*STORED, in_a_keras_layer])
def test_state_is_stored_wherever_the_model_keeps_it(model):
    result = trained(model)
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "The stored weights")
        assert_loads_as_scored(result)


@pytest.mark.parametrize("kind", STORED)
def test_an_earlier_state_can_be_put_back_as_early_stopping_does(kind):
    model, rows = kind(), torch.from_numpy(X)
    state = ModuleState(model)
    model(rows[:8])
    earlier, wanted = state.save(), model.eval()(rows).detach()
    model.train()(rows[8:] + 100)
    state.load(earlier, "cpu")
    assert_allclose(model.eval()(rows).detach(), wanted)


def test_a_model_whose_state_cannot_be_stored_is_trained_again():
    result = trained(InANewScaler)
    with pytest.warns(UserWarning, match="so it is trained again"):
        assert_loads_as_scored(result)


def test_a_model_that_learns_into_a_global_is_refused():
    result = trained(InAGlobal)
    with pytest.warns(UserWarning), pytest.raises(UserError, match="outside the model"):
        result.load("own")
    assert not KEPT["mean"].any()


def test_a_model_that_draws_and_looks_across_its_batch_is_loaded_from_its_weights():
    many = DATA | {"test_inputs": np.tile(X[96:], (5, 1)), "test_targets": np.tile(Y[96:], 5), "independent_rows": True}
    result = trained(Noisy, many)
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "The stored weights")
        assert_loads_as_scored(result, many)


def test_a_function_that_cannot_repeat_itself_is_refused():
    def fit_predict(train, test_inputs, seed):
        return np.frombuffer(os.urandom(len(test_inputs)), np.uint8)

    result = nofluke.compare({"own": fit_predict}, DATA, replicates=2, workers=1)
    with pytest.raises(UserError, match="no longer predicts what it did"):
        result.load("own")


def test_a_project_loads_a_model_whose_loss_made_its_targets_classes(tmp_path):
    study = {"data": {"task": "arrays", "file": "rows.npz"}, "replicates": 2}
    variant = {"study": "many", "model": "mlp", "training": {"loss": "cross_entropy", "epochs": 1}}
    project = Project.create(tmp_path, to_yaml({"studies": {"many": study}, "variants": {"net": variant}}), {})
    np.savez(project / "rows.npz", x=X, y=np.arange(160) % 25)
    project.nofluke("run")
    assert nofluke.load("net", project=project.path).predict(X).shape == (160, 25)
