"""Each replicate trains as if it were alone."""

import gc
import weakref
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import torch
from jobs import batches_of, job_for, method_of, start_of
from numpy.testing import assert_allclose, assert_array_equal

from nofluke.compiler.native import jit
from nofluke.compiler.program import program_of
from nofluke.compiler.replay import ReplayMachine
from nofluke.data.rows import Rows
from nofluke.data.seeds import Seeds
from nofluke.errors import UserError
from nofluke.models.mlp import MLP
from nofluke.models.transformer import Transformer
from nofluke.studies.last_digit.sigmoid_layer import SigmoidLayer
from nofluke.studies.last_digit.task import LastDigit
from nofluke.studies.positional.task import Teacher
from nofluke.studies.waves.forecaster import AttentionForecaster
from nofluke.studies.waves.task import Waves
from nofluke.training.batches import Batch
from nofluke.training.least_squares.levenberg_marquardt import Errors, rollouts
from nofluke.training.least_squares.row_functions import RowFunctions

TEACHER = Teacher(train_rows=25, test_rows=40)
WAVES = Waves(points=40, test_curves=1)


def predictions(model, job):
    return model.fit(job).predict(job.validation)


def test_a_replicate_is_unchanged_by_its_neighbours_even_one_that_diverges():
    job = job_for(TEACHER, [0, 1, 2], batch_size=10, epochs=3, clip=1.0)
    together = predictions(Transformer(), job)
    job.train[0].inputs[3] = np.nan
    beside_nan = predictions(Transformer(), job)
    assert np.isnan(beside_nan[0]).all()
    assert_array_equal(beside_nan[1:], together[1:])
    alone = predictions(Transformer(), job_for(TEACHER, [2], batch_size=10, epochs=3, clip=1.0))
    assert_array_equal(alone[0], together[2])


@pytest.mark.parametrize(
    "model", [Transformer(), Transformer(width=64, heads=4, feedforward=200), MLP(hidden=[300] * 2)]
)
def test_the_bits_depend_on_neither_the_vector_width_nor_the_group(model, monkeypatch):
    job, results = job_for(TEACHER, range(9), batch_size=16, epochs=2, lr=0.01), []
    without_avx512 = jit.host().features.replace("+avx512", "-avx512").replace("+evex512", "-evex512")
    for target in [jit.Target("", without_avx512, lanes, 16) for lanes in (4, 8)] + [jit.host()._replace(lanes=16)]:
        monkeypatch.setattr("nofluke.compiler.native.machine.host", lambda target=target: target)
        results.append(predictions(model, job))
    assert_array_equal(results[0], results[1])
    assert_array_equal(results[0], results[2])
    assert_array_equal(predictions(model, job_for(TEACHER, [7, 2], batch_size=16, epochs=2, lr=0.01))[1], results[0][2])


def test_the_replay_for_a_gpu_trains_as_the_machine_code_does(monkeypatch):
    job = job_for(TEACHER, [0, 1, 2], batch_size=10, epochs=6, lr=0.01, patience=2, clip=1.0, schedule="cosine")
    native = Transformer().fit(job)
    replay = cache(lambda programs, lanes: ReplayMachine(programs, 3, "cpu"))
    monkeypatch.setattr("nofluke.compiler.replicates.machines._native", replay)
    replayed = Transformer().fit(job)
    assert (method_of(replayed), replayed.history.steps) == ("compiled", native.history.steps)
    assert_allclose(replayed.predict(job.validation), native.predict(job.validation), atol=1e-3)


def test_init_seed_shifts_only_the_weights():
    plain, shifted = Seeds(3, 1), Seeds(3, 1, init=1)
    streams = ["data", "weights", "batches", "dropout", "validation", "guess"]
    assert [name for name in streams if plain.integer(name) != shifted.integer(name)] == ["weights"]
    assert len({Seeds(3, k).integer(name) for k in (0, 1) for name in streams}) == 12


def test_a_budget_in_steps_can_end_inside_an_epoch():
    history = MLP().fit(job_for(TEACHER, batch_size=10, steps=7)).history
    assert history.steps == [7, 7]
    assert history.losses[0].epoch * 3 == pytest.approx(range(1, 8))


@pytest.mark.parametrize("compile", [True, False])
def test_early_stopping_gives_each_replicate_its_own_best_weights(compile):
    job = job_for(TEACHER, [0, 1, 2], lr=0.05, epochs=200, patience=3, precision="float64", compile=compile)
    stopped = MLP(hidden=[8]).fit(job)
    assert len(set(stopped.history.steps)) > 1
    assert max(stopped.history.steps) < 200
    for k, epochs in enumerate(stopped.history.steps):
        at_best = job_for(TEACHER, [k], lr=0.05, epochs=epochs - 3, precision="float64")
        assert_allclose(stopped.predict(job.validation)[k], predictions(MLP(hidden=[8]), at_best)[0])


def test_padding_reaches_neither_the_model_nor_the_loss():
    rng, mask = np.random.default_rng(0), np.tile(np.arange(5) < 3, (12, 1))
    inputs, targets = rng.normal(size=(2, 12, 5, 2)).astype(np.float32)
    spoilt = [np.where(mask[..., None], each, 99) for each in (inputs, targets)]
    job = job_for(TEACHER, [0], epochs=3)
    clean, dirty = (
        predictions(Transformer(), replace(job, train=[rows], validation=[rows]))[0][mask]
        for rows in (Rows(inputs, targets, mask), Rows(*spoilt, mask))
    )
    assert_allclose(clean, dirty, atol=1e-6)


def test_large_products_and_bfloat16_agree_with_float64():
    task = Teacher(train_rows=256, test_rows=20)
    single, half, double = (
        predictions(
            MLP(hidden=[128, 128], activation="tanh"),
            job_for(task, [0], optimizer="sgd", lr=0.1, batch_size=256, steps=5, precision=each),
        )
        for each in ("float32", "bfloat16", "float64")
    )
    assert_allclose(single, double, atol=1e-5)
    assert_allclose(half, double, atol=0.03)


def test_cuda_trains_alike_or_says_that_there_is_no_gpu():
    on_gpu = job_for(TEACHER, steps=5, device="cuda")
    if torch.cuda.is_available():
        assert_allclose(
            predictions(Transformer(), on_gpu), predictions(Transformer(), job_for(TEACHER, steps=5)), atol=1e-3
        )
    else:
        with pytest.raises(UserError, match="needs a GPU"):
            Transformer().fit(on_gpu)


def test_an_absurd_model_is_refused_before_it_is_built():
    with pytest.raises(UserError, match="over the limit"):
        MLP(hidden=[8192] * 200).build(job_for(TEACHER))


@pytest.mark.parametrize("compile", [True, False])
def test_the_jacobian_of_a_rollout_is_that_of_finite_differences(compile):
    job = job_for(WAVES, [0], precision="float64", compile=compile)
    trainable, rows = (
        AttentionForecaster(width=3, init_scale=0.5).trainable(job, 0),
        Batch.of(job.train[0], job.metadata, job.training),
    )
    functions = RowFunctions([trainable], rows)
    errors, flat = (
        Errors(functions, rollouts(job, [rows], horizon=6)),
        torch.nn.utils.parameters_to_vector(trainable.parameters()).detach()[None],
    )
    differences = [
        errors.residuals(flat + step)[0] - errors.residuals(flat - step)[0] for step in 1e-6 * torch.eye(13).double()
    ]
    assert (functions.method == "compiled") == compile
    torch.testing.assert_close(errors.linearised(flat)[1], torch.stack(differences, dim=-1) / 2e-6)


def test_levenberg_marquardt_fits_a_transformer_on_unequal_rows():
    job = job_for(TEACHER, optimizer="levenberg_marquardt", steps=15, precision="float64")
    job.train[1] = job.train[1].take(np.arange(18))
    fitted = Transformer(layers=1, head=[], embedding_scale=1.0).fit(job)
    assert method_of(fitted) == "compiled"
    for predicted, rows in zip(fitted.predict(job.train), job.train, strict=True):
        assert np.mean((predicted - rows.targets) ** 2) < rows.targets.var() / 100


def test_levenberg_marquardt_solves_a_linear_problem_as_numpy_does():
    job = job_for(TEACHER, optimizer="levenberg_marquardt", steps=25, precision="float64")
    for found, rows in zip(MLP(hidden=[]).fit(job).weights, job.train, strict=True):
        solution = np.linalg.lstsq(np.c_[rows.inputs, np.ones(25)], rows.targets.astype(float))[0]
        assert_allclose([*found["layers.0.weight"][0], *found["layers.0.bias"]], solution, atol=1e-7)


@pytest.mark.parametrize("encoding", ["raw", "scaled", "categorical"])
def test_the_sigmoid_layer_follows_the_published_rule(encoding):
    job = job_for(LastDigit(length=7, train_rows=30, test_rows=200), lr=0.2, epochs=2, batch_size=1)
    fitted, rows, test = SigmoidLayer(encoding=encoding).fit(job), job.train[1], job.validation[1]

    def encode(digits):
        return digits if encoding == "raw" else digits / 10 + 0.05

    targets = np.eye(10)[rows.targets] * 0.98 + 0.01 if encoding == "categorical" else encode(rows.targets)[:, None]
    weights = start_of(SigmoidLayer(encoding=encoding), job, 1).weight.detach().double().numpy()
    for [row] in batches_of(job, 1, 2):
        x, y = encode(rows.inputs[row]), targets[row]
        z = 1 / (1 + np.exp(-weights @ x))
        weights -= 2 * 0.2 * np.outer((z - y) * z * (1 - z), x)
    assert_allclose(fitted.weights[1]["weight"], weights, atol=1e-4)
    z = 1 / (1 + np.exp(-encode(test.inputs) @ weights.T))
    decoded = {"raw": z[:, 0].round(), "scaled": ((z[:, 0] / 0.05).round() * 0.05 * 10 + 1e-9).astype(int)}
    assert_array_equal(fitted.predict(job.validation)[1].argmax(1), decoded.get(encoding, z.argmax(1)).clip(0, 9))


def test_a_group_is_freed_without_the_garbage_collector_which_workers_run_rarely():
    job = job_for(Teacher(train_rows=21, test_rows=5), epochs=1, batch_size=10)
    MLP().fit(job)  # the imports of a first training keep its frames
    gc.disable()
    try:
        fitted = MLP().fit(job)
        model = weakref.ref(fitted.model())
        del fitted
        assert model() is None
    finally:
        gc.enable()


def test_trials_that_differ_in_rate_and_decay_share_one_program():
    def programs_made(**training):
        before = program_of.cache_info().misses
        MLP(hidden=[3, 5]).fit(job_for(TEACHER, epochs=1, optimizer="adamw", **training))
        return program_of.cache_info().misses - before

    assert programs_made(lr=0.1, weight_decay=0.1) > programs_made(lr=0.2, weight_decay=0.3) == 0


def test_a_processor_without_fma_takes_the_plain_loop(monkeypatch):
    old = jit.Target("nehalem", "+sse4.2,-avx,-fma,-fma4", 4, 16)
    monkeypatch.setattr("nofluke.compiler.replicates.machines.host", lambda: old)
    assert method_of(MLP().fit(job_for(TEACHER, steps=9))) == "plain loop: this processor has no FMA instructions"
