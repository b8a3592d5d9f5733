"""Each planted fault in a lowering is caught, and the result is then the plain loop's."""

import pytest
import torch
from groups import assert_same, in_a_group, seeded
from jobs import job_for, method_of
from numpy.testing import assert_array_equal
from torch.nn import functional as F
from training_functions import descend, problem

import nofluke
from nofluke.compiler.lower import lowering
from nofluke.compiler.program import program_of
from nofluke.models.mlp import MLP
from nofluke.studies.positional.task import Teacher

DISAGREES = "a compiled step did not give PyTorch's result"


@pytest.fixture
def plant(monkeypatch):
    def planted(name, spoil):
        right = lowering.lowering_of

        def wrong(*arguments, **keywords):
            return spoil(right(name), *arguments, **keywords)

        monkeypatch.setattr(lowering, "lowering_of", lambda asked: wrong if asked == name else right(asked))

    program_of.cache_clear()
    yield planted
    program_of.cache_clear()


def training(scans):
    def train():
        model, x, y = problem()
        optimizer = torch.optim.Adam(model.parameters(), 0.001)

        @nofluke.step
        def step(progress):
            return descend(optimizer, F.mse_loss(model(x), y * progress.atan()))

        shares = torch.linspace(0, 1, 300)
        return step.scan(shares) if scans else [step(share) for share in shares], model

    return train


FAULTS = {
    "a gradient that is 1% off": ("tanh_backward", lambda right, grad, y: right(grad, y) * 1.01),
    "a rate of the wrong sign": ("addcdiv_", lambda right, x, top, bottom, **more: right(x, -top, bottom, **more)),
    "only in the second half": ("atan", lambda right, x: right(x.apply("minimum", 0.5))),
    "NaN for a moment": ("atan", lambda right, x: right(x) + ((x - 0.3) * (x - 0.31)).apply("sqrt") * 1e-30),
}


@pytest.mark.parametrize("scans", [True, False])
@pytest.mark.parametrize("fault", FAULTS)
def test_a_wrong_lowering_is_caught(fault, scans, plant):
    plant(*FAULTS[fault])
    results, group = in_a_group(training(scans), [0, 1])
    assert group.reasons == {DISAGREES}
    assert_same(results, [seeded(training(scans), seed) for seed in (0, 1)])


@pytest.mark.parametrize("fault", FAULTS)
def test_it_is_caught_in_each_replicate_that_trains_alone(fault, plant):
    plant(*FAULTS[fault])
    assert [in_a_group(training(scans=True), [seed])[1].reasons for seed in range(3)] == [{DISAGREES}] * 3


def test_the_built_in_loop_is_audited_too(plant):
    plant(*FAULTS["a gradient that is 1% off"])
    jobs = [job_for(Teacher(train_rows=25), epochs=5, compile=compile) for compile in (True, False)]
    audited, plain = (MLP(activation="tanh").fit(job) for job in jobs)
    assert method_of(audited) == f"plain loop: {DISAGREES}"
    assert_array_equal(audited.predict(jobs[0].validation), plain.predict(jobs[0].validation))


def test_audits_that_pass_change_no_bit(monkeypatch):
    program_of.cache_clear()
    audited, group = in_a_group(training(scans=True))
    program_of.cache_clear()
    monkeypatch.setattr("nofluke.compiler.stepping.stepper.agrees", lambda *_: True)
    assert not group.reasons
    assert_same(in_a_group(training(scans=True))[0], audited)


def test_a_replicate_that_really_diverges_stays_compiled():
    def train():
        model, x, y = problem()
        optimizer = torch.optim.SGD(model.parameters(), 50)
        return nofluke.step(lambda _: descend(optimizer, F.mse_loss(model(x), y))).scan(range(200))[-1]

    results, group = in_a_group(train)
    assert (group.reasons, torch.stack(results).isnan().all()) == (set(), True)


def test_rounding_in_bfloat16_is_no_disagreement():
    def train():
        layers = [torch.nn.Linear(8, 32, bias=False), torch.nn.Tanh(), torch.nn.Linear(32, 3, bias=False)]
        model = torch.nn.Sequential(*layers)
        optimizer = torch.optim.Muon(model.parameters(), lr=0.02)
        nofluke.step(lambda x: descend(optimizer, F.mse_loss(model(x), x[:, :3]))).scan(torch.randn(100, 16, 8))

    _, group = in_a_group(train, range(16))
    assert group.compiled
    assert not group.reasons


def test_a_loss_that_is_little_more_than_rounding_raises_no_alarm():
    def train():
        x, model = torch.eye(23).repeat(4, 1), torch.nn.Linear(23, 23)
        model.weight.data += 17 * torch.eye(23)
        optimizer = torch.optim.Adam(model.parameters(), 0.01)
        return nofluke.step(lambda _: descend(optimizer, F.cross_entropy(model(x), x.argmax(1)))).scan(range(200))

    assert in_a_group(train)[1].reasons == set()


def test_a_gradient_that_is_nothing_but_rounding_raises_no_alarm():
    def train():
        x, y, nn = torch.rand(32, 1, 8, 8), torch.randint(10, (32,)), torch.nn
        model = nn.Sequential(nn.Conv2d(1, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.Flatten(), nn.Linear(288, 10))
        optimizer = torch.optim.Adam(model.parameters(), 0.01)
        return nofluke.step(lambda _: descend(optimizer, F.cross_entropy(model(x), y))).scan(range(40))

    for seed in range(8):
        program_of.cache_clear()  # or the first audit would stand for the rest
        assert in_a_group(train, [seed])[1].reasons == set()
