"""Losses and models in the forms that people write them give what a plain loop gives."""

import copy
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
from jobs import by_hand, job_for, method_of, own, start_of
from numpy.testing import assert_allclose
from torch import nn
from torch.nn import functional

from nofluke.data.rows import Rows, TaskMetadata
from nofluke.errors import UserError
from nofluke.studies.positional.task import Teacher
from nofluke.training.learner import Job

BACKBONE = nn.Sequential(nn.Linear(6, 4, bias=False), nn.BatchNorm1d(4), nn.Tanh())
TABLE = torch.linspace(-1, 1, 6)[None]


def flat_job(classes=False, **training):
    """With one target for each row, and no axis for it."""
    job = job_for(Teacher(train_rows=25, test_rows=30), **{"batch_size": 10, "epochs": 4, "lr": 0.02} | training)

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


def two_columns():
    return nn.Linear(6, 2)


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


def sorted_values(output, target):
    return matched(output.sort().values, target.sort().values)


def distributions(output, target):
    return (output[:, None] - target[None]).abs().mean() - (output[:, None] - output[None]).square().mean() / 9


def targets_first(y_true, y_pred):
    return ((y_true - y_pred) / (1 + y_true.abs())).square().mean()


def pairwise(output, target):
    return ((output.unsqueeze(1) - output) - (target.unsqueeze(1) - target)).square().mean() + output.mean().square()


@pytest.mark.parametrize("model", [column, zeroed])
@pytest.mark.parametrize(
    ("loss", "meant"),
    [
        (matched, matched),
        (sorted_values, sorted_values),
        (distributions, distributions),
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
        (squashed, "torch.nn:BCEWithLogitsLoss"),
        (SigmoidByHand, None),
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
    with pytest.raises(UserError, match=r"shape \[25\] with one of \[25, 1\], and so compares each row with every"):
        own(column).fit(job)


def test_a_loss_that_fails_is_told_what_it_was_given():
    with pytest.raises(IndexError, match=r"given an output of shape \[10\] and targets of shape \[10\]"):
        own(column).fit(flat_job(loss=f"{__name__}:takes_a_column"))


class Classifier(nn.Linear):
    def __init__(self, end="logits"):
        super().__init__(6, 3)
        self.end = end

    def forward(self, x):
        logits = super().forward(x)
        if self.end == "by hand":
            return logits.exp() / logits.exp().sum(1, keepdim=True)
        if self.end == "log_softmax":
            return logits.log_softmax(1)
        squashes = self.end == "softmax" or (self.end == "when predicting" and not self.training)
        return logits.softmax(1) if squashes else logits


def three_class_job(**training):
    job = flat_job(**training)
    train, test = ([Rows(r.inputs, r.inputs[:, :3].argmax(1)) for r in sets] for sets in (job.train, job.validation))
    return replace(job, metadata=TaskMetadata(labels=[0, 1, 2]), train=train, validation=test)


def logits_by_hand(model, job, loss):
    """For the first replicate's test rows."""
    test = job.validation[0]
    shaped_like_logits = Rows(test.inputs, np.zeros((*test.targets.shape, job.metadata.classes)))
    return torch.tensor(by_hand(model, replace(job, validation=[shaped_like_logits]), 0, loss=loss))


def of_probabilities(output, target):
    return functional.nll_loss(output.log(), target)


def of_logits(output, target):
    return functional.cross_entropy(output, target)


@pytest.mark.parametrize(
    ("end", "loss"),
    [
        ("softmax", None),
        ("by hand", None),
        ("when predicting", None),
        ("log_softmax", None),
        ("log_softmax", "torch.nn:NLLLoss"),
        ("softmax", "torch.nn:CrossEntropyLoss"),
        ("softmax", f"{__name__}:of_probabilities"),
        ("when predicting", f"{__name__}:of_logits"),
    ],
)
def test_probabilities_are_never_squashed_a_second_time(end, loss):
    job, learner = three_class_job(loss=loss), own(Classifier, end=end)
    expected = logits_by_hand(start_of(own(Classifier), job), job, of_logits).softmax(1)
    fitted = learner.fit(job)
    assert method_of(fitted) == "compiled"
    for each in (fitted, learner.restore(job, fitted.weights)):
        assert_allclose(each.predict(job.validation)[0], expected, atol=2e-5)


def test_early_stopping_gives_a_loss_the_same_probabilities_as_training():
    logits, probabilities = (
        own(Classifier, end=end).fit(three_class_job(loss=f"{__name__}:{loss}", patience=1, lr=1.0, epochs=30))
        for end, loss in [("logits", "of_logits"), ("softmax", "of_probabilities")]
    )
    assert logits.history.steps == probabilities.history.steps != [90, 90]


def starts_like_probabilities(outputs):
    model = nn.Sequential(nn.Linear(6, outputs), nn.ReLU())
    nn.init.zeros_(model[0].weight)
    nn.init.constant_(model[0].bias, 0.5)
    return model


@pytest.mark.parametrize("outputs", [1, 2])
def test_logits_that_start_like_probabilities_are_logits(outputs):
    job = flat_job(classes=True)
    fitted = own(starts_like_probabilities, outputs=outputs).fit(job)
    logits = fitted.model()(torch.tensor(job.validation[0].inputs).float()).detach()
    assert_allclose(fitted.predict(job.validation)[0], functional.pad(logits, (2 - outputs, 0)).softmax(1), atol=2e-5)


def tagger():
    return nn.Sequential(nn.Embedding(5, 8), nn.Linear(8, 5))


def token_job(padding, **training):
    """With as many positions as classes, so that a loss could mistake one axis for the other."""
    tokens = np.random.default_rng(0).integers(5, size=(40, 5))
    real = np.arange(5) < np.where(np.arange(40) == 3, 2, 5)[:, None]  # most batches have no padding
    train = {"mask": Rows(tokens, tokens, real), "negative": Rows(tokens, np.where(real, tokens, -100))}
    job, metadata = flat_job(**training), TaskMetadata(labels=list(range(5)), vocabulary=5)
    return Job(
        metadata, job.training, job.seeds[:1], [train.get(padding, Rows(tokens, tokens))], [Rows(tokens, tokens)]
    )


RANKS = set()
unsmoothed = partial(functional.cross_entropy, label_smoothing=0.0)


def notes_ranks(output, target):
    RANKS.add((output.ndim, target.ndim))
    return functional.cross_entropy(output.reshape(-1, 5), target.flatten())


@pytest.mark.parametrize(("padding", "ranks"), [("mask", (2, 1)), ("negative", (2, 1)), (None, (3, 2))])
def test_a_loss_gets_the_same_shapes_for_every_batch(padding, ranks):
    RANKS.clear()
    own(tagger).fit(token_job(padding, loss=f"{__name__}:notes_ranks", patience=2, compile=False))
    assert {ranks} == RANKS


@pytest.mark.parametrize("padding", ["mask", "negative", None])
@pytest.mark.parametrize("loss", ["torch.nn:CrossEntropyLoss", f"{__name__}:unsmoothed"])
def test_pytorchs_cross_entropy_suits_a_class_at_each_position(padding, loss):
    job, reference = token_job(padding, loss=loss), token_job(padding and "negative")
    logits = logits_by_hand(start_of(own(tagger), job), reference, lambda output, target: of_logits(output.mT, target))
    assert_allclose(own(tagger).fit(job).predict(job.validation)[0], logits.softmax(-1), atol=2e-5)


def of_logits_by_hand(output, target):
    return -output.log_softmax(-1).gather(-1, target[:, None]).mean()


def of_one_logit_by_hand(output, target):
    return -(target * functional.logsigmoid(output) + (1 - target) * functional.logsigmoid(-output)).mean()


@pytest.mark.parametrize(
    ("learner", "job", "loss", "message"),
    [
        (own(Classifier, end="softmax"), three_class_job, "of_logits", "would squash them a second time"),
        (own(Classifier, end="softmax"), three_class_job, "of_logits_by_hand", "would squash them a second time"),
        (own(squashed), partial(flat_job, classes=True), "of_one_logit_by_hand", "would squash them a second time"),
        (own(column), partial(flat_job, classes=True), "of_logits", "one output for two classes"),
        (own(tagger), partial(token_job, None), "of_logits", "would take the second axis for the classes"),
    ],
)
def test_a_loss_that_would_misread_the_outputs_is_refused(learner, job, loss, message):
    with pytest.raises(UserError, match=message):
        learner.fit(job(loss=f"{__name__}:{loss}"))


def test_a_stored_model_opens_even_if_its_loss_would_be_refused():
    job = flat_job()
    fitted = own(column).fit(job)
    restored = own(column).restore(flat_job(loss=f"{__name__}:unsqueezes"), fitted.weights)
    assert_allclose(restored.predict(job.validation), fitted.predict(job.validation), atol=2e-5)


def test_one_hot_targets_of_two_classes_keep_a_logit_each():
    job, learner = flat_job(classes=True, loss="torch.nn:BCEWithLogitsLoss"), own(two_columns)
    job = replace(job, metadata=TaskMetadata(labels=[0, 1], one_hot_targets=True))

    def meant(output, target):
        return functional.binary_cross_entropy_with_logits(output, functional.one_hot(target, 2).float())

    expected = logits_by_hand(start_of(learner, job), job, meant).softmax(1)
    assert_allclose(learner.fit(job).predict(job.validation)[0], expected, atol=2e-5)
