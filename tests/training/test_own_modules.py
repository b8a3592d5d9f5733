"""Users' modules give what a loop written by hand gives, whether they are compiled or not."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from awkward_modules import (
    COMPILED,
    PLAIN,
    AssignedBuffer,
    Base,
    BatchNorm,
    BatchStatistics,
    Complex,
    Counter,
    Graph,
    KeepsStatisticsInContainers,
    Lazy,
    MaxNorm,
    ScaledByItsFirstBatch,
    Selecting,
    StartsFromData,
    SwappedBuffers,
    Tied,
)
from jobs import by_hand, job_for, method_of, own, start_of
from numpy.testing import assert_allclose, assert_array_equal
from torch import nn
from torch.utils.checkpoint import checkpoint

from nofluke.data.rows import Rows, TaskMetadata
from nofluke.errors import TrainApart, UserError
from nofluke.studies.positional.task import Teacher
from nofluke.training.pytorch.module_state import ModuleState

TEACHER = Teacher(train_rows=25, test_rows=30)


def small_job(**training):
    return job_for(TEACHER, [0, 1, 2], **{"batch_size": 10, "epochs": 5, "lr": 0.02} | training)


def expected(model, job, **options):
    return [by_hand(start_of(own(model), job, k), job, k, **options) for k in range(len(job.seeds))]


@pytest.mark.parametrize("model", COMPILED)
def test_a_module_is_compiled_and_trains_as_by_hand(model):
    job = small_job()
    fitted = own(model).fit(job)
    assert method_of(fitted) == "compiled"
    assert_allclose(fitted.predict(job.validation), expected(model, job), atol=3e-5)


@pytest.mark.parametrize("model", PLAIN)
def test_what_a_recording_would_miss_runs_the_plain_loop_and_says_why(model):
    job = small_job()
    fitted = own(model).fit(job)
    assert method_of(fitted).startswith("plain loop: ")
    assert PLAIN[model] in method_of(fitted)
    assert_array_equal(fitted.predict(job.validation), expected(model, job))


class Dropping(Base):
    def before(self, x):
        return nn.functional.dropout(x, 0.3, self.training)


@pytest.mark.parametrize("model", [Dropping, BatchNorm, MaxNorm])
def test_without_compiling_the_bits_are_those_of_a_loop_by_hand(model):
    job = small_job(compile=False)
    assert_array_equal(own(model).fit(job).predict(job.validation), expected(model, job))


class Checkpointed(Base):
    def __init__(self, saves_memory):
        super().__init__()
        self.saves_memory = saves_memory

    def forward(self, x):
        def block(x):
            return nn.functional.dropout(self.first(x), 0.5, self.training).tanh()

        return self.last(checkpoint(block, x, use_reentrant=False) if self.saves_memory else block(x))


def test_checkpointing_draws_the_same_dropout_again():
    job = small_job()
    saving, plain = (own(Checkpointed, saves_memory=each).fit(job) for each in (True, False))
    assert method_of(saving) == "compiled"
    assert_allclose(saving.predict(job.validation), plain.predict(job.validation), atol=1e-6)


@pytest.mark.parametrize("model", [BatchNorm, KeepsStatisticsInContainers])
def test_early_stopping_goes_back_to_all_of_the_best_state(model):
    compiled, plain = (own(model).fit(small_job(patience=1, lr=0.1, epochs=30, compile=each)) for each in (True, False))
    assert (method_of(compiled), compiled.history.steps) == ("compiled", plain.history.steps)
    assert_allclose(compiled.predict(small_job().validation), plain.predict(small_job().validation), atol=1e-4)


@pytest.mark.parametrize(
    "model",
    [
        AssignedBuffer,
        SwappedBuffers,
        BatchNorm,
        StartsFromData,
        Counter,
        Lazy,
        Tied,
        KeepsStatisticsInContainers,
        ScaledByItsFirstBatch,
        Complex,
        Graph,
    ],
)
def test_stored_weights_give_the_same_predictions(model):
    job = small_job()
    fitted = own(model).fit(job)
    restored = own(model).restore(job, fitted.weights)
    assert_allclose(restored.predict(job.validation), fitted.predict(job.validation), atol=1e-5)


def lazy_batch_norm():
    return nn.Sequential(nn.LazyLinear(4), nn.BatchNorm1d(4), nn.Linear(4, 1))


def test_batch_norm_with_unequal_splits_and_a_last_batch_of_one_row():
    job = small_job()
    job.train[1], job.train[2] = job.train[1].take(np.arange(14)), job.train[2].take(np.arange(21))
    fitted = own(BatchStatistics).fit(job)
    assert (method_of(fitted), fitted.history.steps) == ("compiled", [15, 10, 10])
    for k in range(2):
        wanted = by_hand(start_of(own(BatchStatistics), job, k), job, k)
        assert_allclose(fitted.predict(job.validation)[k], wanted, atol=1e-5)
    plain = own(BatchStatistics).fit(replace(job, training=job.training.model_copy(update={"compile": False})))
    assert_allclose(fitted.predict(job.validation), plain.predict(job.validation), atol=1e-5)
    alone = replace(job, seeds=job.seeds[2:], train=job.train[2:], validation=job.validation[2:])
    assert own(BatchStatistics).fit(alone).history.steps == [10]
    assert own(Base).fit(job).history.steps == [15, 10, 15]
    assert own(lazy_batch_norm).fit(job).history.steps == [15, 10, 10]


class Padded(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding, self.last = nn.Embedding(6, 4, padding_idx=0), nn.Linear(4, 1)

    def forward(self, x):
        return self.last(self.embedding(x).sum(1))


def token_job():
    tokens = np.random.default_rng(0).integers(6, size=(3, 40, 5))
    rows = [Rows(each, np.float32(each.sum(1) / 10)) for each in tokens]
    return replace(small_job(), metadata=TaskMetadata(vocabulary=6), train=rows, validation=rows[::-1])


def test_the_padding_row_of_an_embedding_stays_zero_in_every_replicate():
    job = token_job()
    fitted = own(Padded).fit(job)
    assert method_of(fitted) == "compiled"
    assert not any(each["embedding.weight"][0].any() for each in fitted.weights)
    assert_allclose(fitted.predict(job.validation), expected(Padded, job), atol=1e-5)


def test_a_token_outside_the_vocabulary_raises_pytorchs_own_error():
    job = token_job()
    fitted = own(Padded).fit(job)
    job.train[2].inputs[17, 3] = 10**9
    with pytest.raises(IndexError):
        own(Padded).fit(job)
    with pytest.raises(IndexError):
        fitted.predict(job.train)


def smooth(predicted, target):
    return nn.functional.smooth_l1_loss(predicted.view_as(target), target, beta=0.1)


def test_a_users_loss_is_compiled_too():
    job = small_job(loss=f"{__name__}:smooth")
    fitted = own(Base).fit(job)
    assert method_of(fitted) == "compiled"
    assert_allclose(fitted.predict(job.validation), expected(Base, job, loss=smooth), atol=1e-5)


def test_replicates_that_are_trained_one_by_one_ask_for_a_core_each():
    own(Base).fit(replace(small_job(), may_split=True))
    with pytest.raises(TrainApart):
        own(Selecting).fit(replace(small_job(), may_split=True))


def too_wide():
    return nn.Linear(6, 3)


def test_a_wrong_output_shape_is_not_broadcast():
    with pytest.raises(UserError, match=r"returns \[25, 3\], but the task needs \[25\]"):
        own(too_wide).fit(job_for(TEACHER, [0]))


def test_each_save_follows_what_has_changed_since_the_last():
    model = torch.nn.Linear(1, 1)
    model.seen = [torch.zeros(1)]
    state, saved = ModuleState(model), []
    for number in range(5):
        model.bias.data.fill_(number)
        if number == 3:
            model.seen[0] = torch.ones(1)
        saved.append(state.save())
    assert [each["bias"].item() for each in saved] == [0, 1, 2, 3, 4]
    assert [each["seen[0]"].item() for each in saved] == [0, 0, 0, 1, 1]
