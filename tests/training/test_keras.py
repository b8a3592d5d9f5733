"""Keras models give what Keras's own `train_on_batch` gives."""

import sys
from dataclasses import replace

import keras
import numpy as np
import pytest
import torch
from jobs import batches_of, job_for, method_of, own, start_of
from keras import Input, Sequential, layers
from numpy.testing import assert_allclose, assert_array_equal
from projects import ROOT, Project

from nofluke.data.rows import Rows, TaskMetadata
from nofluke.errors import UserError
from nofluke.studies.last_digit.task import LastDigit
from nofluke.studies.positional.task import Teacher
from nofluke.studies.roots.seq2seq_lstm import Seq2SeqLSTM
from nofluke.studies.roots.task import Roots
from nofluke.training.keras.trainable import KerasTrainable

TEACHER = Teacher(train_rows=25, test_rows=30)


def in_keras(learner, job, place, optimizer, loss):
    model, rows = start_of(learner, job, place), job.train[place]
    model.compile(optimizer, loss)
    for batch in batches_of(job, place, job.training.epochs):
        model.train_on_batch(rows.inputs[batch].astype(np.float32), rows.targets[batch])
    return model.predict(job.validation[place].inputs, verbose=0)


@pytest.mark.parametrize(("max_degree", "batch_size", "parameters"), [(5, 64, 198_273), (15, 12, 198_402)])
def test_the_lstm_trains_as_keras_does(max_degree, batch_size, parameters, tmp_path):
    task = Roots(max_degree=max_degree, train_rows=2 * batch_size + 5, test_rows=70)
    job = job_for(task, [0], loss="mae", optimizer="keras_adam", eps=1e-7, batch_size=batch_size, epochs=1)
    fitted = Seq2SeqLSTM().fit(job)
    predicted = fitted.predict(job.validation)[0]
    assert (method_of(fitted), fitted.parameters) == ("compiled", parameters)
    assert_allclose(predicted, in_keras(Seq2SeqLSTM(), job, 0, "adam", "mae"), atol=2e-5)

    Seq2SeqLSTM().restore(job, fitted.weights).model().save(tmp_path / "roots.keras")
    loaded = keras.saving.load_model(tmp_path / "roots.keras")
    assert_allclose(loaded.predict(job.validation[0].inputs, verbose=0), predicted, atol=1e-5)


def test_the_lstm_chooses_kerass_backend_itself(tmp_path):
    script = "from jobs import job_for\nfrom nofluke.engine.plan.catalog import MODELS, TASKS\n"
    script += "MODELS['seq2seq_lstm']()(units=2).trainable(job_for(TASKS['roots'](train_rows=4, test_rows=4)), 0)"
    here = Project(tmp_path)
    here.call(
        sys.executable,
        "-c",
        script,
        env={"KERAS_BACKEND": "tensorflow", "PYTHONPATH": here.python_path(ROOT / "tests")},
    )


def constrained():
    first = layers.Dense(5, "tanh", kernel_constraint=keras.constraints.MaxNorm(0.5), kernel_regularizer="l2")
    return Sequential([Input((6,)), first, layers.Dense(1, kernel_constraint=keras.constraints.NonNeg())])


def normalised():
    hidden = [layers.Dense(5, use_bias=False), layers.BatchNormalization(momentum=0.5), layers.Activation("gelu")]
    return Sequential([Input((6,)), *hidden, layers.LayerNormalization(), layers.Dense(1, activity_regularizer="l1")])


def sequence_layers():
    x = layers.Conv1D(4, 2, padding="same")(layers.Reshape((6, 1))(inputs := Input((6,))))
    x = layers.MaxPooling1D()(x + layers.MultiHeadAttention(2, 2, use_bias=False)(x, x, use_causal_mask=True))
    return keras.Model(inputs, layers.Dense(1)(layers.GRU(3)(layers.SimpleRNN(3, return_sequences=True)(x))))


class OwnLoss(keras.Model):
    def __init__(self):
        super().__init__()
        self.dense = layers.Dense(1)

    def call(self, x):
        return self.dense(x)

    def compute_loss(self, x=None, y=None, y_pred=None, sample_weight=None, training=True):
        return super().compute_loss(x, y, y_pred, sample_weight, training) + 3 * keras.ops.mean((y_pred - 2) ** 2)


@pytest.mark.parametrize("compile", [True, False])
@pytest.mark.parametrize("model", [constrained, normalised, sequence_layers, OwnLoss])
def test_constraints_penalties_and_a_models_own_loss_are_kept(model, compile):
    job = job_for(TEACHER, lr=0.03, eps=1e-7, batch_size=10, epochs=2, compile=compile)
    fitted = own(model).fit(job)
    assert (method_of(fitted) == "compiled") == compile, method_of(fitted)
    expected = in_keras(own(model), job, 1, keras.optimizers.Adam(0.03), "mse")
    assert_allclose(fitted.predict(job.validation)[1], expected[:, 0], atol=1e-4)


def test_even_the_first_step_is_compiled(monkeypatch):
    steps, take_step = [], KerasTrainable.step
    monkeypatch.setattr(KerasTrainable, "step", lambda *given: steps.append(given[2]) or take_step(*given))
    own(sequence_layers).fit(job_for(TEACHER, [0], lr=0.5, epochs=1))
    assert steps
    assert 0.5 not in steps


@pytest.mark.parametrize(
    ("training", "optimizer"),
    [
        (
            {"optimizer": "sgd", "momentum": 0.9, "clip": 0.1},
            lambda: keras.optimizers.SGD(0.03, 0.9, global_clipnorm=0.1),
        ),
        ({"optimizer": "adamw", "weight_decay": 0.5, "eps": 1e-7}, lambda: keras.optimizers.AdamW(0.03, 0.5)),
    ],
)
def test_kerass_own_optimisers_are_used(training, optimizer):
    job = job_for(TEACHER, [0], lr=0.03, batch_size=10, epochs=3, **training)
    fitted = own(constrained).fit(job)
    assert method_of(fitted) == "compiled"
    assert_allclose(
        fitted.predict(job.validation)[0], in_keras(own(constrained), job, 0, optimizer(), "mse")[:, 0], atol=1e-5
    )


def sigmoid_then_flatten():
    return Sequential([Input((6,)), layers.Dense(1, "sigmoid"), layers.Flatten()])


def test_a_sigmoid_before_a_last_reshaping_is_not_applied_twice():
    job = job_for(TEACHER, [0], lr=0.1, eps=1e-7, batch_size=10, epochs=3)
    train, test = ([Rows(each.inputs, (each.inputs[:, 0] > 0).astype(int))] for each in (*job.train, *job.validation))
    job = replace(job, metadata=TaskMetadata(labels=[0, 1]), train=train, validation=test)
    expected = in_keras(own(sigmoid_then_flatten), job, 0, keras.optimizers.Adam(0.1), "binary_crossentropy")
    assert_allclose(own(sigmoid_then_flatten).fit(job).predict(test)[0][:, 1:], expected, atol=1e-5)


def classifier(input_shape, outputs):
    hidden = [layers.Embedding(10, 8), layers.Flatten(), layers.GaussianNoise(0.1), layers.Dropout(0.1, seed=3)]
    return Sequential([Input(input_shape), *hidden, layers.Dropout(0.1), layers.Dense(outputs, "softmax")])


def test_a_classifier_with_random_layers_is_compiled_and_repeatable():
    jobs = [
        job_for(LastDigit(length=3, train_rows=200, test_rows=50), group, lr=0.05, epochs=4) for group in ([0, 1], [1])
    ]
    pair, alone = (own(classifier).fit(job) for job in jobs)
    test = jobs[1].validation[0]
    probabilities = alone.predict([test])[0]
    assert method_of(pair) == "compiled"
    assert probabilities[np.arange(50), test.targets].mean() > 0.8
    assert_array_equal(pair.predict(jobs[0].validation)[1], probabilities)
    assert_allclose(alone.model().predict(test.inputs, verbose=0), probabilities, atol=1e-5)
    for mode in (torch.enable_grad, torch.no_grad, torch.inference_mode):
        with mode():
            restored = own(classifier).restore(jobs[1], alone.weights)
            assert_allclose(restored.predict([test])[0], probabilities, atol=1e-6)


class Averaging(keras.Model):
    def __init__(self):
        super().__init__()
        self.dense = layers.Dense(1)

    def call(self, x, mask=None):
        return self.dense(x if mask is None else x * mask)


def test_the_padding_mask_reaches_the_call_in_training_and_in_prediction():
    job, mask = job_for(TEACHER, [0], epochs=3, lr=0.1), np.tile(np.arange(6) < 4, (25, 1))
    inputs, targets = job.train[0].inputs, job.train[0].targets
    clean, spoilt = ([Rows(each, targets, mask)] for each in (inputs, np.where(mask, inputs, 99)))
    fits = [own(Averaging).fit(replace(job, train=rows)) for rows in (clean, spoilt)]
    assert method_of(fits[0]) == "compiled"
    assert_array_equal(fits[0].predict(clean), fits[1].predict(spoilt))


def dense(outputs=1, activation=None):
    return Sequential([Input((6,)), layers.Dense(4, "tanh"), layers.Dense(outputs, activation)])


def with_classes(job, classes):
    def labelled(sets):
        return [Rows(rows.inputs, rows.inputs[:, :classes].argmax(1)) for rows in sets]

    metadata = TaskMetadata(labels=list(range(classes)))
    return replace(job, metadata=metadata, train=labelled(job.train), validation=labelled(job.validation))


@pytest.mark.parametrize(
    ("loss", "classes", "activation"),
    [
        ("MeanAbsolutePercentageError", 0, None),
        ("SparseCategoricalCrossentropy", 3, "softmax"),
        ("BinaryCrossentropy", 2, "sigmoid"),
    ],
)
def test_kerass_own_losses(loss, classes, activation):
    job = job_for(TEACHER, [0], loss=f"keras.losses:{loss}", eps=1e-7, lr=0.01, batch_size=10, epochs=2)
    job, learner = (
        with_classes(job, classes) if classes else job,
        own(dense, outputs=3 if classes == 3 else 1, activation=activation),
    )
    expected = in_keras(learner, job, 0, keras.optimizers.Adam(0.01), getattr(keras.losses, loss)())
    found = learner.fit(job).predict(job.validation)[0]
    assert_allclose(found.reshape(30, -1)[:, -1], expected[:, -1], atol=2e-5)


def decaying():
    return keras.optimizers.SGD(keras.optimizers.schedules.ExponentialDecay(0.1, 2, 0.5))


@pytest.mark.parametrize(
    ("path", "options", "made"),
    [
        ("keras.optimizers:RMSprop", {"learning_rate": 0.01, "rho": 0.8}, lambda: keras.optimizers.RMSprop(0.01, 0.8)),
        (f"{__name__}:decaying", {}, decaying),
    ],
)
def test_kerass_own_optimisers_and_schedules(path, options, made):
    job = job_for(TEACHER, [0], optimizer=path, optimizer_options=options, batch_size=10, epochs=2)
    expected = in_keras(own(dense), job, 0, made(), "mse")
    assert_allclose(own(dense).fit(job).predict(job.validation)[0].ravel(), expected.ravel(), atol=2e-5)


def two_headed(named=False):
    hidden = layers.Dense(4, "tanh")(inputs := Input((6,)))
    prediction = layers.Dense(1)(hidden)
    return keras.Model(inputs, {"prediction": prediction, "hidden": hidden} if named else (prediction, hidden))


def sparse_code(output, target):
    prediction, hidden = (output["prediction"], output["hidden"]) if isinstance(output, dict) else output
    return (prediction - target).square().mean() + hidden.square().mean()


@pytest.mark.parametrize("named", [False, True])
def test_a_loss_is_given_all_of_a_keras_models_outputs(named):
    job = job_for(TEACHER, [0], loss=f"{__name__}:sparse_code", optimizer="sgd", lr=0.1, batch_size=10, epochs=2)
    model, rows = start_of(own(two_headed), job), job.train[0]
    model.compile(keras.optimizers.SGD(0.1), ["mse", "mse"])
    for batch in batches_of(job, 0, 2):
        model.train_on_batch(rows.inputs[batch], (rows.targets[batch], np.zeros((len(batch), 4))))
    expected = model.predict(job.validation[0].inputs, verbose=0)[0]
    assert_allclose(
        own(two_headed, named=named).fit(job).predict(job.validation)[0].ravel(), expected.ravel(), atol=2e-5
    )


SHARED = layers.Dense(1)


def with_a_shared_layer():
    return Sequential([Input((6,)), SHARED])


def test_a_keras_layer_that_every_replicate_would_train_is_refused():
    with pytest.raises(UserError, match="would go on training the same layer"):
        own(with_a_shared_layer).fit(job_for(TEACHER))


@pytest.mark.parametrize("compile", [True, False])
def test_training_ends_with_the_averaged_weights_as_fit_does(compile):
    options = {"learning_rate": 0.05, "use_ema": True, "ema_momentum": 0.9}
    optimizer = {"optimizer": "keras.optimizers:Adam", "optimizer_options": options}
    job = job_for(TEACHER, [0], batch_size=25, epochs=6, compile=compile, **optimizer)
    model, rows = start_of(own(constrained), job), job.train[0]
    model.compile(keras.optimizers.Adam(**options), "mse")
    model.fit(rows.inputs, rows.targets, batch_size=25, epochs=6, verbose=0)
    expected = model.predict(job.validation[0].inputs, verbose=0).ravel()
    assert_allclose(own(constrained).fit(job).predict(job.validation)[0], expected, atol=2e-5)
