"""Losses and models in the forms that people write them give what a plain loop gives."""

import copy
from dataclasses import replace

import pytest
import torch
from jobs import by_hand, job_for, method_of, own, start_of
from numpy.testing import assert_allclose
from torch import nn
from torch.nn import functional

from nofluke.data.rows import Rows, TaskMetadata
from nofluke.studies.positional.task import Teacher
from nofluke.training.learner import Job

BACKBONE = nn.Sequential(nn.Linear(6, 4, bias=False), nn.BatchNorm1d(4), nn.Tanh())
TABLE = torch.linspace(-1, 1, 6)[None]


def flat_job(classes=False, **training):
    """With one target for each row, and no axis for it."""
    job = job_for(Teacher(train_rows=25, test_rows=30), batch_size=10, epochs=4, lr=0.02, **training)

    def flat(sets):
        return [Rows(rows.inputs, (rows.inputs[:, 0] > 0) * 1 if classes else rows.targets.ravel()) for rows in sets]

    metadata = TaskMetadata(labels=[0, 1] * classes)
    return Job(metadata, job.training, job.seeds, flat(job.train), flat(job.validation))


def column():
    return nn.Linear(6, 1)


def zeroed():
    model = nn.Linear(6, 1, bias=False)
    nn.init.zeros_(model.weight)
    return model


def squashed():
    return nn.Sequential(nn.Linear(6, 1), nn.Sigmoid())


class Squashing(nn.Linear):
    def __init__(self):
        super().__init__(6, 1)


class Averaged(Squashing):
    def forward(self, x):
        probabilities = super().forward(x).sigmoid()
        return ((probabilities + probabilities) / 2).clamp(1e-6, 1 - 1e-6)


class SigmoidByHand(Squashing):
    def forward(self, x):
        return 1 / (1 + (-super().forward(x)).exp())


def matched(output, target):
    return (output - target).square().mean()


def unsqueezes(output, target):
    return (output - target.unsqueeze(1)).square().mean()


def takes_a_column(output, target):
    return (output[:, 0] - target).square().mean()


def targets_first(y_true, y_pred):
    return ((y_true - y_pred) / (1 + y_true.abs())).square().mean()


def pairwise(output, target):
    return ((output.unsqueeze(1) - output) - (target.unsqueeze(1) - target)).square().mean() + output.mean().square()


@pytest.mark.parametrize("model", [column, zeroed])
@pytest.mark.parametrize(
    ("loss", "meant"),
    [
        (matched, matched),
        (unsqueezes, matched),
        (takes_a_column, matched),
        (pairwise, pairwise),
        (targets_first, lambda output, target: targets_first(target, output)),
    ],
)
def test_a_loss_pairs_each_row_with_its_own_target(model, loss, meant):
    job = flat_job(loss=f"{__name__}:{loss.__name__}")
    fitted = own(model).fit(job)
    expected = by_hand(start_of(own(model), job), job, 0, loss=lambda output, target: meant(output[:, 0], target))
    assert method_of(fitted) == "compiled"
    assert_allclose(fitted.predict(job.validation)[0], expected, atol=2e-5)


class MeanAndVariance(nn.Module):
    def __init__(self):
        super().__init__()
        self.mean, self.log_variance = nn.Linear(6, 1), nn.Linear(6, 1)

    def forward(self, x):
        return (self.mean(x), self.log_variance(x)) if self.training else self.mean(x)


def gaussian(output, target):
    mean, log_variance = output
    return (log_variance + (target - mean).square() / log_variance.exp()).mean()


def test_a_variance_is_shaped_like_its_mean():
    job = flat_job(loss=f"{__name__}:gaussian")
    start = start_of(own(MeanAndVariance), job)
    expected = by_hand(start, job, 0, loss=lambda output, target: gaussian(output, target[:, None]))
    assert_allclose(own(MeanAndVariance).fit(job).predict(job.validation)[0], expected, atol=2e-5)


@pytest.mark.parametrize(
    ("model", "loss"),
    [
        (column, None),
        (column, "torch.nn:BCEWithLogitsLoss"),
        (column, "torch.nn:CrossEntropyLoss"),
        (squashed, None),
        (squashed, "torch.nn:BCELoss"),
        (Averaged, None),
        (Averaged, "torch.nn:BCELoss"),
        (SigmoidByHand, "torch.nn:BCELoss"),
    ],
)
def test_one_output_for_two_classes_is_a_logit_or_after_a_sigmoid_a_probability(model, loss):
    def binary(output, target):
        return functional.binary_cross_entropy_with_logits(output[:, 0], target.float())

    job = flat_job(classes=True, loss=loss)
    fitted = own(model).fit(job)
    logits = by_hand(start_of(own(column), job), job, 0, loss=binary)
    for each in (fitted, own(model).restore(job, fitted.weights)):
        assert_allclose(each.predict(job.validation)[0][:, 1], torch.tensor(logits).sigmoid(), atol=2e-5)


class BoundedLogit(Squashing):
    def forward(self, x):
        return 10 * super().forward(x).sigmoid() - 5


def test_a_logit_that_is_made_from_a_sigmoid_is_still_a_logit():
    job = flat_job(classes=True)
    fitted = own(BoundedLogit).fit(job)
    logits = fitted.model()(torch.tensor(job.validation[0].inputs).float())[:, 0].detach()
    assert_allclose(fitted.predict(job.validation)[0][:, 1], logits.sigmoid(), atol=2e-5)


def smoothed(inputs, targets, one_hot=False):
    return inputs, 0.1 + 0.8 * (functional.one_hot(targets, 2) if one_hot else targets)


@pytest.mark.parametrize("one_hot", [False, True])
@pytest.mark.parametrize("loss", [None, "torch.nn:BCEWithLogitsLoss"])
def test_two_classes_may_be_mixed_for_one_output(loss, one_hot):
    def binary(output, target):
        return functional.binary_cross_entropy_with_logits(output[:, 0], 0.1 + 0.8 * target)

    job = flat_job(classes=True, loss=loss, augment=f"{__name__}:smoothed", augment_options={"one_hot": one_hot})
    logits = by_hand(start_of(own(column), job), job, 0, loss=binary)
    assert_allclose(own(column).fit(job).predict(job.validation)[0][:, 1], torch.tensor(logits).sigmoid(), atol=2e-5)


def on_a_backbone():
    return nn.Sequential(BACKBONE, nn.Linear(4, 1))


def from_a_table():
    model = nn.Linear(6, 1)
    model.weight = nn.Parameter(TABLE)
    return model


@pytest.mark.parametrize("compiled", [True, False])
@pytest.mark.parametrize("model", [on_a_backbone, from_a_table])
def test_each_replicate_trains_its_own_copy_of_what_is_made_outside_the_model(model, compiled):
    before, job = copy.deepcopy([BACKBONE.state_dict(), TABLE]), flat_job(compile=compiled)
    for place, found in enumerate(own(model).fit(job).predict(job.validation)):
        torch.manual_seed(job.seeds[place].integer("weights"))
        assert_allclose(found, by_hand(copy.deepcopy(model()), job, place), atol=2e-5)
    torch.testing.assert_close([BACKBONE.state_dict(), TABLE], before, rtol=0, atol=0)


@pytest.mark.parametrize("scale", [1e-6, 1e6])
def test_a_broadcast_is_noticed_whatever_the_targets_units(scale):
    job = flat_job(loss=f"{__name__}:unsqueezes")
    job = replace(job, train=[Rows(rows.inputs, scale * rows.targets) for rows in job.train])
    assert own(column).conventions(job).form == "returned"
