"""Within a study, a marked step gives what it gives as plain Python."""

import inspect
import pickle

import pytest
import torch
from groups import assert_as_written, assert_compiled_as_plain, assert_same, in_a_group, seeded
from torch.nn import functional as F
from torch.optim import lr_scheduler
from training_functions import AS_WRITTEN, COMPILED, Learner, descend, fitting, problem, weighted

import nofluke


@pytest.mark.parametrize("function", COMPILED)
def test_a_training_function_is_compiled_and_its_bits_depend_on_no_other_replicate(function):
    results = assert_compiled_as_plain(function)
    assert_same(in_a_group(function, [2])[0], results[2:])


@pytest.mark.parametrize("function", AS_WRITTEN)
def test_a_step_that_cannot_be_compiled_runs_as_written_and_says_why(function):
    assert_as_written(function, AS_WRITTEN[function])


def test_compile_false_gives_the_bits_of_plain_python():
    results, group = in_a_group(COMPILED[0], compile=False)
    assert_same(results, [seeded(COMPILED[0], seed) for seed in range(3)])
    assert (group.compiled, group.reasons) == (False, {"`compile` is false"})


SCHEDULERS = {
    lr_scheduler.LambdaLR: (lambda step: 0.9**step,),
    lr_scheduler.MultiplicativeLR: (lambda step: 0.9,),
    lr_scheduler.StepLR: (4,),
    lr_scheduler.MultiStepLR: ([3, 9],),
    lr_scheduler.ConstantLR: (),
    lr_scheduler.LinearLR: (),
    lr_scheduler.ExponentialLR: (0.9,),
    lr_scheduler.PolynomialLR: (12,),
    lr_scheduler.CosineAnnealingLR: (12,),
    lr_scheduler.CosineAnnealingWarmRestarts: (5,),
    lr_scheduler.CyclicLR: (0.001, 0.05, 4),
    lr_scheduler.OneCycleLR: (0.05, 21),
    lr_scheduler.ReduceLROnPlateau: ("max", 0.5, 2),
    torch.optim.swa_utils.SWALR: (0.001,),
}


@pytest.mark.parametrize("kind", SCHEDULERS)
def test_every_scheduler_compiles(kind):
    def train():
        model, x, y = problem()
        optimizer = torch.optim.Adam(model.parameters(), 0.01)
        schedule, step = kind(optimizer, *SCHEDULERS[kind]), fitting(model, optimizer)
        for _ in range(20):
            loss = step(x, y).item()
            schedule.step(*[loss] * (kind is lr_scheduler.ReduceLROnPlateau))
        return model

    assert_compiled_as_plain(train)


@pytest.mark.parametrize("kind", [lr_scheduler.StepLR, lr_scheduler.CosineAnnealingLR])
def test_a_scheduler_may_be_stepped_within_the_step(kind):
    def train():
        model, x, y = problem()
        optimizer = torch.optim.SGD(model.parameters(), 0.05)
        schedule, fit = kind(optimizer, 120), fitting(model, optimizer)
        step = nofluke.step(lambda: (fit(x, y), schedule.step()))
        return [(step(), schedule.get_last_lr()) for _ in range(300)]

    assert_compiled_as_plain(train)


def test_a_scan_draws_what_its_calls_would_and_each_replicate_its_own():
    def train(scans):
        model, x, y = problem()
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        step = nofluke.step(lambda _: descend(optimizer, F.mse_loss(F.dropout(model(x), 0.5), y)))
        losses = step.scan(range(100)) if scans else torch.stack([step(number) for number in range(100)])
        return losses, torch.rand(1)

    scanned, called = (in_a_group(lambda scans=scans: train(scans))[0] for scans in (True, False))
    assert_same(scanned, called)
    assert len({loss for losses, _ in scanned for loss in losses.tolist()}) == 300


def test_a_failed_guard_costs_one_step():
    def train():
        model, x, y = problem()
        optimizer, xs = torch.optim.SGD(model.parameters(), 0.1), x.repeat(300, 1, 1)
        xs[torch.randint(100, 300, ()), 0, 0] = torch.nan

        @nofluke.step
        def step(x):
            if x.isnan().any():
                print("skipped")
                return torch.zeros(())
            return descend(optimizer, F.mse_loss(model(x), y))

        return step.scan(xs), model

    assert_compiled_as_plain(train)


def test_an_error_in_a_late_step_is_pytorchs_own():
    def train():
        table = torch.randn(50)
        return nofluke.step(lambda row: table[row] * 2).scan(torch.arange(60))

    with pytest.raises(IndexError, match="50"):
        in_a_group(train)


def test_outside_a_study_it_is_the_plain_function():
    step = nofluke.step(divmod)
    assert (step(7, 2), step.__name__, pickle.loads(pickle.dumps(step))(9, 4)) == ((3, 1), "divmod", (2, 1))
    assert [part.tolist() for part in step.scan([7, 8, 9], range(2, 4))] == [[3, 2], [1, 2]]


def test_a_step_that_has_its_functions_name_can_be_pickled():
    learner = Learner()
    assert pickle.loads(pickle.dumps(learner.learn))(0) == learner.learn(0)


def optimizer_settings():
    for name, kind in vars(torch.optim).items():
        if isinstance(kind, type) and name not in ("Optimizer", "LBFGS", "SparseAdam"):
            kernels = [key for key in ("foreach", "fused") if key in inspect.signature(kind).parameters]
            yield from ((name, options) for options in [{}, *({key: True} for key in kernels)])


@pytest.mark.parametrize(("name", "options"), list(optimizer_settings()), ids=str)
def test_every_optimiser_compiles(name, options):
    def train():
        _, x, y = problem()
        model = torch.nn.Linear(3, 1, bias=False)  # Muon takes only matrices
        step = fitting(model, getattr(torch.optim, name)(model.parameters(), lr=0.01, **options))
        return [step(x, y) for _ in range(20)], model

    results, group = in_a_group(train, [0])
    assert (group.compiled, group.reasons) == (True, set())
    assert_same(results, [seeded(train, 0)], 1e-3 if name == "Muon" else 5e-5)


def test_min_and_max_need_no_branch():
    def train():
        (_, descend), low, high = weighted(), 0.3, 0.6

        @nofluke.step
        def step(a, b, c):
            return descend(torch.full((), fill_value=min(max(a, low), high)) + max(a, b, c) - min(b, c))

        return [step(*row) for row in torch.rand(40, 3).tolist()]

    assert_compiled_as_plain(train)


@pytest.mark.parametrize("change", [torch.Tensor.t_, lambda weights: setattr(weights, "data", weights.data[:2])])
def test_a_tensor_may_be_laid_out_anew_between_the_calls(change):
    def train():
        weights, results = torch.randn(3, 3), []
        step = nofluke.step(lambda x: weights @ x)
        for number in range(12):
            results.append(step(torch.randn(3)))
            if number == 5:
                change(weights)
        return results

    assert_compiled_as_plain(train)
