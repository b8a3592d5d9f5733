"""Users' ordinary modules train as they would in a plain loop, stacked or not."""

import numpy as np
import pytest
import torch
from jobs import batches_of, job_for
from numpy.testing import assert_allclose
from torch import nn

from nofluke.errors import CannotStack, UserError
from nofluke.models.own_network import OwnNetwork
from nofluke.tasks.teacher import Teacher

TEACHER = Teacher(train_rows=25, test_rows=9)


def frozen_first(inputs, outputs):
    return nn.Sequential(nn.Linear(inputs, 5).requires_grad_(False), nn.Tanh(), nn.Linear(5, outputs))


def lazy():
    return nn.Sequential(nn.LazyLinear(4), nn.ReLU(), nn.LazyLinear(1))


def batch_norm(inputs):
    return nn.Sequential(nn.Linear(inputs, 5, bias=False), nn.BatchNorm1d(5), nn.Linear(5, 1))


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm, self.last = nn.LSTM(1, 4, batch_first=True), nn.Linear(4, 1)

    def forward(self, x):
        return self.last(self.lstm(x[..., None])[0][:, -1])


class Branching(nn.Linear):
    def __init__(self):
        super().__init__(6, 1)

    def forward(self, x):
        return super().forward(x if x.sum() > 0 else -x)


class RandomFeatures(nn.Linear):
    def __init__(self):
        super().__init__(8, 1)
        self.projection = torch.randn(6, 8)

    def forward(self, x):
        return super().forward((x @ self.projection).cos())


def encoder():
    layer = nn.TransformerEncoderLayer(2, 1, 4, dropout=0.3, batch_first=True)
    return nn.Sequential(nn.Dropout(0.2), nn.Unflatten(1, (3, 2)), layer, nn.Flatten(), nn.Linear(6, 1))


def too_wide():
    return nn.Linear(6, 3)


def smooth(predicted, target):
    return nn.functional.smooth_l1_loss(predicted, target, beta=0.1)


def own(name):
    return OwnNetwork(source=f"{__name__}:{name}", arguments={})


def plain_loop(name, job, place, loss=nn.functional.mse_loss):
    torch.manual_seed(job.seeds[place].integer("weights"))
    model, rows = own(name).build(job), job.train[place]
    model.eval()(torch.tensor(rows.inputs))
    optimizer = torch.optim.Adam(model.train().parameters(), job.training.lr)
    for batch in batches_of(job, place, job.training.epochs):
        optimizer.zero_grad()
        loss(model(torch.tensor(rows.inputs[batch]))[:, 0], torch.tensor(rows.targets[batch])).backward()
        optimizer.step()
    return model.eval()(torch.tensor(job.validation[place].inputs))[:, 0].detach()


@pytest.mark.parametrize("name", ["frozen_first", "lazy"])
def test_a_stackable_module_with_a_users_loss(name):
    job = job_for(TEACHER, batch_size=10, epochs=3, lr=0.01, loss=f"{__name__}:smooth")
    fitted = own(name).fit(job)
    assert fitted.history.method.startswith("stacked by vmap")
    assert_allclose(fitted.predict(job.validation)[1], plain_loop(name, job, 1, smooth), atol=1e-5)


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("batch_norm", "running statistics"),
        ("Recurrent", "vmap"),
        ("Branching", "control flow"),
        ("RandomFeatures", "projection"),
    ],
)
def test_a_module_that_cannot_be_stacked_says_why_and_trains_alone(name, reason):
    with pytest.raises(CannotStack, match=reason):
        own(name).fit(job_for(TEACHER))
    job = job_for(TEACHER, [1], batch_size=10, epochs=3, lr=0.01)
    fitted, expected = own(name).fit(job), plain_loop(name, job, 0)
    assert_allclose(fitted.predict(job.validation)[0], expected, atol=1e-5)
    ordinary = own(name).restore(job, fitted.weights).model()
    assert_allclose(ordinary(torch.tensor(job.validation[0].inputs)).detach()[:, 0], expected, atol=1e-5)


def test_dropout_under_vmap_does_not_depend_on_the_group():
    jobs = [job_for(TEACHER, group, batch_size=10, epochs=2, lr=0.01) for group in ([0, 1, 2], [2, 5])]
    fits = [own("encoder").fit(job) for job in jobs]
    assert all(fitted.history.method.startswith("stacked by vmap") for fitted in fits)
    three, two = (fitted.predict(job.validation) for fitted, job in zip(fits, jobs, strict=True))
    assert_allclose(three[2], two[0], atol=1e-3)
    assert np.abs(three[2] - three[1]).max() > 0.01


def test_a_wrong_output_shape_is_not_broadcast():
    with pytest.raises(UserError, match=r"returns \[25, 3\], but the task needs \[25\]"):
        own("too_wide").fit(job_for(TEACHER, [0]))
