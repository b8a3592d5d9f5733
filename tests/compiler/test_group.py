"""Replicates that take turns in one process never disturb each other."""

import contextlib
import itertools
import os
import random
import threading
from functools import cache, partial
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch
from groups import assert_same, in_a_group, seeded
from training_functions import fitting, problem

import nofluke
from nofluke.compiler.errors import SharedState


def training(between):
    """Calls `between` after each step, and gives what it returns."""

    def train():
        model, x, y = problem()
        step = fitting(model, torch.optim.SGD(model.parameters(), 0.1))
        return [(step(x, y), between()) for _ in range(6)]

    return train


def draws():
    return random.random(), random.gauss(), np.random.rand(), np.random.normal(), torch.rand(1)


def test_each_has_its_own_generators():
    assert_same(in_a_group(training(draws))[0], [seeded(training(draws), seed) for seed in range(3)], 1e-5)


def test_each_has_its_own_grad_mode_and_default_type():
    def train():
        model, x, _ = problem()
        torch.set_grad_enabled(is_odd := torch.initial_seed() % 2 == 1)
        torch.set_default_dtype(torch.float64 if is_odd else torch.float32)
        step = nofluke.step(lambda: model(x).detach())
        return {(step().ndim, torch.is_grad_enabled(), torch.zeros(1).itemsize) for _ in range(5)}

    assert in_a_group(train)[0] == [{(2, False, 4)}, {(2, True, 8)}, {(2, False, 4)}]
    assert (torch.is_grad_enabled(), torch.get_default_dtype()) == (True, torch.float32)


COUNT, SEEN, ARRAY, TENSOR = 0, [], np.zeros(1), torch.zeros(1)
NUMPY, TORCH = np.random.default_rng(0), torch.Generator().manual_seed(0)


class Counts:
    total = 0

    def add(self):
        Counts.total += 1
        return Counts.total


def counts():
    global COUNT
    COUNT += 1
    return COUNT


SHARING = {
    "a number": counts,
    "a list": lambda: SEEN.append(0) or len(SEEN),
    "a class": lambda: Counts().add(),
    "an array": lambda: np.add(ARRAY, 1, out=ARRAY).item(),
    "a tensor": lambda: TENSOR.data.add_(1).item(),
    "NumPy's generator": lambda: NUMPY.random(),
    "PyTorch's generator": lambda: torch.rand(1, generator=TORCH).item(),
}


@pytest.mark.parametrize("shared", SHARING)
def test_each_finds_a_global_as_a_fresh_process_would(shared):
    results, group = in_a_group(training(SHARING[shared]))
    first, *others = ([seen for _, seen in result] for result in results)
    assert (others, len(set(first)), group.compiled) == ([first] * 2, 6, True)


def test_what_cannot_be_put_back_is_named():
    serial = itertools.count()
    with pytest.raises(SharedState, match="`serial`"):
        in_a_group(training(lambda: next(serial)))


def test_a_cache_keeps_them_together_and_a_changed_global_does_not():
    def goes_apart(between):
        calls = []
        in_a_group(training(between), on_alone=lambda: calls.append(1))
        return bool(calls)

    assert (goes_apart(cache(lambda: 1)), goes_apart(counts)) == (False, True)


def test_an_error_in_one_ends_the_others_cleanly(tmp_path):
    def train():
        try:
            return training(lambda: 1 / (torch.initial_seed() - 2))()
        finally:
            (tmp_path / str(torch.initial_seed())).touch()

    with pytest.raises(ZeroDivisionError):
        in_a_group(train)
    assert len(list(tmp_path.iterdir())) == 3


def test_cached_data_that_is_random_or_is_changed_is_each_replicates_own():
    noise, ones = cache(lambda: torch.rand(1)), cache(lambda: torch.ones(1))
    for function in (training(noise), training(lambda: ones().mul_(2).item())):
        results, expected = in_a_group(function)[0], []
        for seed in range(3):
            expected.append(seeded(function, seed))
            noise.cache_clear()
            ones.cache_clear()
        assert_same(results, expected, 1e-5)


@contextlib.contextmanager
def filling(values, seed):
    values[:] = seed
    yield
    values[:] = 0


@contextlib.contextmanager
def deterministic(seed):
    torch.use_deterministic_algorithms(True)
    yield
    torch.use_deterministic_algorithms(False)


FOR_A_WHILE = {
    "an array": (partial(filling, ARRAY), lambda: ARRAY.item()),
    "a tensor": (partial(filling, TENSOR), lambda: TENSOR.item()),
    "the folder": (lambda seed: contextlib.chdir(str(seed)), lambda: Path.cwd().name),
    "the environment": (lambda seed: mock.patch.dict(os.environ, SEED=str(seed)), lambda: os.environ["SEED"]),
    "a switch of PyTorch": (deterministic, lambda: torch.are_deterministic_algorithms_enabled()),
}


@pytest.mark.parametrize("name", FOR_A_WHILE)
def test_what_each_sets_for_its_own_training_and_then_puts_back(name, tmp_path, monkeypatch):
    setting, read = FOR_A_WHILE[name]

    def train():
        with setting(torch.initial_seed()):
            return [seen for _ in range(1 + torch.initial_seed()) for _, seen in training(read)()]

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SEED", "")
    for seed in "012":
        (tmp_path / seed).mkdir()
    assert in_a_group(train)[0] == [seeded(train, seed) for seed in range(3)]
    assert (Path.cwd(), torch.are_deterministic_algorithms_enabled()) == (tmp_path, False)


def test_a_long_step_is_compiled_only_if_it_is_taken_often():
    def scanned(steps):
        @nofluke.step
        def long(x):
            for _ in range(5001):
                x = x.cos()
            return x

        return lambda: long.scan(torch.rand(steps, 2))

    assert in_a_group(scanned(5), [0])[1].reasons == {
        "it has too many operators and too few steps to gain from compiling"
    }
    assert in_a_group(scanned(250), [0])[1].compiled


def test_a_large_dict_and_a_conjugate_view_may_be_shared():
    table, phases = dict.fromkeys(range(5000), 0), torch.ones(2, dtype=torch.cfloat).conj()

    def count():
        table[0] += len(phases)
        return table[0]

    assert [result[-1][1] for result in in_a_group(training(count))[0]] == [12] * 3


@pytest.mark.parametrize("make", [itertools.cycle, itertools.chain, lambda items: itertools.islice(items, 99)])
def test_an_iterator_that_cannot_be_pickled_is_named_too(make):
    batches = make(list(range(100)))
    with pytest.raises(SharedState, match="`batches`"):
        in_a_group(training(lambda: next(batches)))


def test_a_change_within_the_items_of_a_long_list_is_named():
    rows = [{"x": 0} for _ in range(2000)]
    with pytest.raises(SharedState, match="`rows`"):
        in_a_group(training(lambda: [row.update(x=row["x"] + 1) for row in rows]))


def test_a_lock_around_the_steps_makes_them_run_one_after_another():
    lock = threading.Lock()

    def train():
        assert lock.acquire(timeout=5)
        try:
            return training(draws)()
        finally:
            lock.release()

    assert_same(in_a_group(train)[0], [seeded(train, seed) for seed in range(3)], 1e-5)


ACTIVATION = torch.relu


class UsesAGlobal(torch.nn.Linear):
    def forward(self, x):
        return self.activated(super().forward(x)) * float(len(x))

    def activated(self, x):
        return ACTIVATION(x)


def test_a_function_in_a_global_may_be_another_for_the_next_variant(monkeypatch):
    def train():
        model, x = UsesAGlobal(3, 2), torch.randn(9, 4, 3)
        return nofluke.step(lambda x: model(x).detach()).scan(x)

    for activation in (torch.relu, torch.tanh):
        monkeypatch.setitem(globals(), "ACTIVATION", activation)
        monkeypatch.setattr("nofluke.compiler.stepping.stepper.agrees", lambda *_: True)  # an audit would see it too
        results, group = in_a_group(train, [0])
        assert_same(results, [seeded(train, 0)], 1e-5)
        assert group.compiled
    assert "float" not in globals()
