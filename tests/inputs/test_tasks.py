import random
from importlib import import_module

import numpy as np
import pytest
from numpy.testing import assert_allclose

from nofluke.data.function_task import FunctionTask
from nofluke.data.task import sample_replicate
from nofluke.errors import UserError
from nofluke.models.polynomials import sturm_recurrence
from nofluke.studies.positional.task import Teacher
from nofluke.studies.roots.companion_matrix import solve
from nofluke.studies.roots.task import Roots, degrees, residuals
from nofluke.studies.waves.task import Waves

MIXED = Roots(max_degree=15, train_rows=88, test_rows=22)


def test_a_replicates_rows_depend_on_its_seed_and_number_alone():
    first, more, other = (sample_replicate(Teacher(), 0, k, n)["test"] for k, n in [(1, 2), (1, 9), (0, 2)])
    assert (first.targets == more.targets).all()
    assert (first.targets != other.targets).any()
    assert (first.targets == sample_replicate(Teacher(train_rows=50), 0, 1, 2)["test"].targets).all()


def test_waves_has_the_published_windows():
    splits = sample_replicate(Waves(), 0, 0, 1)
    assert splits["train"].inputs.shape == (1994, 3, 1)
    assert_allclose(splits["train"].inputs[997, :, 0], np.cos([0, 0.1, 0.2]), atol=1e-6)
    assert_allclose(splits["train"].targets[996], [[np.sin(99.9)]], atol=1e-6)
    assert splits["rollout_400"].targets.shape == (16, 397, 1)


def test_polynomials_agree_with_numpy():
    splits = sample_replicate(MIXED, 0, 0, 1)
    assert np.bincount(np.concatenate([degrees(rows.targets) for rows in splits.values()])).tolist()[5:] == [10] * 11
    rows = splits["test"]
    guess = MIXED.baselines()["random_guess"](rows, rows, np.random.default_rng(0))
    values = []
    for coefficients, target, guessed, degree in zip(
        rows.inputs, rows.targets, guess, degrees(rows.targets), strict=True
    ):
        assert_allclose(coefficients, [0] * (15 - degree) + list(np.poly(target[:degree, 0].astype(float))), atol=1e-12)
        values += list(np.polyval(coefficients, guessed[:degree, 0].astype(float)))
    assert_allclose(residuals(guess.astype(float), rows.targets), values, atol=1e-9)
    assert_allclose(solve(rows.inputs), rows.targets, atol=1e-4)


def test_a_wrong_count_still_enters_root_mae():
    target = sample_replicate(MIXED, 0, 0, 1)["test"].targets
    all_padding = np.stack([target[..., 0] + 0.25, np.ones(target.shape[:2])], axis=-1)
    assert MIXED.own_metrics()["root_mae"].score(all_padding, target) == pytest.approx(0.25)
    assert MIXED.own_metrics()["count_accuracy"].score(all_padding, target) == 0


def test_the_sturm_recurrence_is_a_tridiagonal_matrix_with_those_roots():
    roots = np.array([-0.8, -0.1, 0.3, 0.35, 0.9])
    a, b, degree = sturm_recurrence(np.r_[0, 0, np.poly(roots)][None])[0].reshape(3, 7)
    assert_allclose(np.linalg.eigvalsh(np.diag(a[:5]) + np.diag(b[:4], -1)), roots)
    assert degree.tolist() == [0, 0, 0, 0, 1, 0, 0]


def faulty(rng, rows, fault):
    tokens = rng.integers(4, size=(rows, 3))
    return {
        "one": tokens,
        "short": (tokens, tokens[1:]),
        "large": (tokens + 9, tokens),
        "mask": (tokens, tokens, tokens[:, :2]),
    }[fault]


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("one", "must return"),
        ("short", r"targets of shape \(999, 3\)"),
        ("large", "vocabulary: 4"),
        ("mask", "a mask of shape"),
    ],
)
def test_a_faulty_task_function_is_told_what_is_wrong(fault, message):
    with pytest.raises(UserError, match=message):
        sample_replicate(FunctionTask(function=f"{__name__}:faulty", vocabulary=4, classes=4, fault=fault), 0, 0, 1)


def from_global_generators(rng, rows):
    import torch

    inputs = np.c_[np.random.rand(rows), [random.random() for _ in range(rows)], torch.rand(rows)]
    return inputs, inputs.sum(1)


def test_a_task_that_draws_from_the_global_generators_has_its_own_draws_in_each_replicate():
    import_module("torch")
    task = FunctionTask(function=f"{__name__}:from_global_generators", train_rows=5, test_rows=5)
    first, second, first_again = (sample_replicate(task, 0, k, 2)["train"].inputs for k in (0, 1, 0))
    assert (first == first_again).all()
    assert (first != second).all()
