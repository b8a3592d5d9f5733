"""Seeds that users fix never make the replicates copies of one run."""

import copy
import random
from pathlib import Path

import keras
import numpy as np
import pytest
import torch
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.ensemble import RandomForestRegressor, VotingRegressor
from sklearn.linear_model import Ridge
from sklearn.model_selection import train_test_split
from sklearn.tree import ExtraTreeRegressor
from torch import nn

import nofluke
from nofluke import UserError
from nofluke.models.fixed_seeds.source_lines import lines_of, seeding_in

X = np.random.default_rng(0).normal(size=(100, 3)).astype(np.float32)
Y = X.sum(1)
FIXED = {"task": "arrays", "inputs": X[:60], "targets": Y[:60], "test_inputs": X[60:], "test_targets": Y[60:]}
UNTRAINED = nn.Linear(3, 1)
SHARED = np.random.default_rng(5)


def trained(model, data=FIXED, **keys):
    variant = {"model": model, **keys}
    return nofluke.compare({"mine": variant}, data, replicates=3, workers=1, training={"epochs": 1})


def ran(**variants):
    return nofluke.compare(variants, metrics={"mse": {}}, replicates=3, workers=1)


def distinct_scores(result):
    return result.scores.query("variant == 'mine'").mse.nunique()


def seeded_network(number=1):
    torch.manual_seed(number)
    return nn.Linear(3, 1)


def with_a_generator():
    model = nn.Linear(3, 1, bias=False)
    nn.init.normal_(model.weight, generator=torch.Generator().manual_seed(2))
    return model


def lazy():
    torch.manual_seed(3)
    return nn.LazyLinear(1)


def in_keras():
    keras.utils.set_random_seed(4)
    return keras.Sequential([keras.layers.Dense(1)])


def with_a_seeded_initialiser():
    return keras.Sequential([keras.layers.Dense(1, kernel_initializer=keras.initializers.GlorotUniform(seed=7))])


def forest(train, test_inputs, seed):
    return RandomForestRegressor(2, random_state=5).fit(*train).predict(test_inputs)


def half_seeded(train, test_inputs, seed):
    noise = np.random.default_rng(seed).normal(size=len(test_inputs))
    return seeded_network()(torch.tensor(test_inputs)).detach().numpy()[:, 0] + noise


class Projection(RegressorMixin, BaseEstimator):
    def fit(self, inputs, targets):
        self.weights_ = np.random.RandomState(6).normal(size=3)
        return self

    def predict(self, inputs):
        return inputs @ self.weights_


@pytest.mark.parametrize(
    ("model", "named"),
    [
        (seeded_network, r"test_fixed_seeds.py, line \d+: torch.manual_seed\(number\)"),
        (with_a_generator, r"manual_seed\(2\)"),
        (lazy, r"manual_seed\(3\)"),
        (in_keras, r"set_random_seed\(4\)"),
        (with_a_seeded_initialiser, "seed=7"),
        (lambda: UNTRAINED, "made outside"),
        (lambda: copy.deepcopy(UNTRAINED), "made outside"),
        (forest, "random_state=5"),
        (half_seeded, r"manual_seed\(number\)"),
        (Projection, r"RandomState\(6\)"),
    ],
)
def test_a_models_fixed_seed_is_named_even_if_the_rows_differ(model, named):
    with pytest.raises(UserError, match=named):
        trained(model, (X, Y))


def test_weights_that_are_meant_to_be_the_same_are_let_through():
    pretrained = nn.Linear(3, 1)
    pretrained(torch.tensor(X)).sum().backward()

    def loaded():
        model = nn.Linear(3, 1)
        model.load_state_dict(UNTRAINED.state_dict())
        return model

    assert all(distinct_scores(trained(model)) > 1 for model in (loaded, lambda: pretrained))
    assert distinct_scores(trained(seeded_network, same_start=True)) > 1


def test_an_estimators_seeds_are_varied_and_stay_apart():
    trees = VotingRegressor([(f"tree_{seed}", ExtraTreeRegressor(random_state=seed)) for seed in (1, 2)])
    result = trained(trees)
    assert distinct_scores(result) == 3
    assert len({tree.random_state for k in range(3) for tree in result.model("mine", k).estimators_}) == 6
    assert distinct_scores(trained(trees, same_start=True)) == 1
    assert distinct_scores(trained(lambda: Ridge(random_state=0))) == 1


def split():
    return train_test_split(X, Y, random_state=0)


def fitted(seed, kind):
    inputs, test_inputs, targets, test_targets = split()
    model = Ridge() if kind == "ridge" else ExtraTreeRegressor()
    if kind == "fixed":
        model = ExtraTreeRegressor(random_state=7)
    return {"mse": (model.fit(inputs, targets).predict(test_inputs) - test_targets) ** 2}


def ridge(seed):
    inputs, test_inputs, targets, test_targets = split()
    return {"mse": (Ridge().fit(inputs, targets).predict(test_inputs) - test_targets) ** 2}


def reseeding(seed, fixed_seed=8):
    random.seed(seed)
    random.seed(fixed_seed)
    return {"mse": random.random()}


def same_weights(seed):
    return {"mse": seeded_network().weight.sum().abs() + np.random.default_rng(seed).random()}


def from_outside(seed):
    return {"mse": copy.deepcopy(SHARED).random()}


@pytest.mark.parametrize(
    ("variant", "named"),
    [
        ({"run": reseeding}, r"(?s)same mse.*random.seed\(fixed_seed\)"),
        ({"run": same_weights}, r"(?s)same weights.*manual_seed\(number\)"),
        ({"run": from_outside}, r"default_rng\(5\)"),
        ({"run": fitted, "options": {"kind": "fixed"}}, "random_state=7"),
    ],
)
def test_a_run_functions_fixed_seed_is_named(variant, named):
    with pytest.raises(UserError, match=named):
        ran(mine=variant, other={"run": fitted, "options": {"kind": "tree"}})


def test_a_seed_may_pick_the_data_and_a_method_may_need_none():
    def with_a_teacher(seed):
        teacher = seeded_network()
        torch.manual_seed(seed)
        return {"mse": (nn.Linear(3, 1).weight - teacher.weight).square().mean()}

    def saturated(seed):
        return {"mse": Ridge(random_state=seed).fit(*split()[::2]).coef_[0]}

    assert distinct_scores(ran(mine={"run": with_a_teacher})) == 3
    assert distinct_scores(ran(mine={"run": ridge}, tree={"run": fitted, "options": {"kind": "tree"}})) == 1
    for variant in ({"run": saturated}, {"run": lambda seed: {"mse": 1}}, {"run": reseeding, "same_start": True}):
        assert distinct_scores(ran(mine=variant)) == 1


def test_a_fixed_seed_is_found_in_a_function_that_was_typed_in():
    typed = {"__name__": "__main__", "np": np}
    exec("def run(seed):\n    return {'mse': np.random.default_rng(1).random()}", typed)
    with pytest.raises(UserError, match="line 2: default_rng"):
        ran(mine={"run": typed["run"]})


def test_a_typed_function_may_fix_one_seed_if_it_hands_its_own_over():
    typed = {"__name__": "__main__", "np": np}
    source = """def run(seed, offset=3):
    rows = np.random.default_rng(1).random(5)
    return {'mse': rows.mean() + np.random.default_rng([offset, seed]).random()}"""
    exec(source, typed)
    assert seeding_in(lines_of([typed["run"]]), own_seed="seed").suspects == []
    assert distinct_scores(ran(mine={"run": typed["run"]})) == 3


def test_a_scripts_fixed_seed_is_named(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("train.py").write_text("import random\nSEED = 42\nrandom.seed(SEED)\nprint('{\"mse\": %f}' % random.random())")
    with pytest.raises(UserError, match=r"train\.py, line 2: SEED = 42"):
        ran(mine={"command": ["python", "train.py", "{seed}"]})
