from dataclasses import replace

import numpy as np
import pytest
from jobs import batches_of, job_for
from numpy.testing import assert_allclose

from nofluke.models.own_network import OwnNetwork
from nofluke.models.seq2seq_lstm import Seq2SeqLSTM
from nofluke.tasks.last_digit import LastDigit
from nofluke.tasks.roots import Roots


@pytest.mark.parametrize(("max_degree", "batch_size", "parameters"), [(5, 64, 198_273), (15, 12, 198_402)])
def test_the_fast_lstm_trains_as_keras_does(max_degree, batch_size, parameters, tmp_path):
    import keras

    task = Roots(max_degree=max_degree, train_rows=2 * batch_size + 5, test_rows=70)
    job = job_for(task, [0], loss="mae", optimizer="keras_adam", eps=1e-7, batch_size=batch_size, epochs=1)
    stock, rows = Seq2SeqLSTM().stack(job).ordinary_model(), job.train[0]
    stock.compile("adam", "mae")
    for batch in batches_of(job, 0, 1):
        stock.train_on_batch(rows.inputs[batch].astype(np.float32), rows.targets[batch])

    fitted, inputs = Seq2SeqLSTM().fit(job), job.validation[0].inputs
    predicted = fitted.predict(job.validation)[0]
    assert stock.count_params() == fitted.parameters == parameters
    assert_allclose(predicted, stock.predict(inputs, verbose=0), atol=2e-5)

    Seq2SeqLSTM().restore(job, fitted.weights).model().save(tmp_path / "roots.keras")
    loaded = keras.saving.load_model(tmp_path / "roots.keras")
    assert {type(layer).__module__.partition(".")[0] for layer in loaded.layers} == {"keras"}
    assert_allclose(loaded.predict(inputs, verbose=0), predicted, atol=1e-5)


def classifier(input_shape, outputs, penalty=0.0):
    from keras import Input, Sequential, layers, regularizers

    last = layers.Dense(outputs, "softmax", kernel_regularizer=regularizers.L2(penalty))
    return Sequential(
        [
            Input(input_shape),
            layers.Embedding(10, 8),
            layers.Flatten(),
            layers.BatchNormalization(momentum=0.5),
            layers.Dropout(0.1),
            last,
        ]
    )


def test_a_users_keras_model_with_a_softmax_state_and_a_penalty():
    job = job_for(LastDigit(length=3, train_rows=200, test_rows=50), [0], lr=0.05, epochs=4)
    source = f"{__name__}:classifier"
    plain, again, shrunk = (OwnNetwork(source=source, arguments={"penalty": each}).fit(job) for each in (0.0, 0.0, 1.0))
    probabilities, test = plain.predict(job.validation)[0], job.validation[0]
    assert probabilities[np.arange(50), test.targets].mean() > 0.9
    assert_allclose(plain.model().predict(test.inputs, verbose=0), probabilities, atol=1e-5)
    assert (again.predict(job.validation)[0] == probabilities).all()
    assert np.abs(shrunk.weights[0]["trained.3"]).mean() < np.abs(plain.weights[0]["trained.3"]).mean() / 3
    restored = OwnNetwork(source=source, arguments={}).restore(replace(job, validation=[]), plain.weights)
    assert_allclose(restored.predict(job.validation)[0], probabilities, atol=1e-6)
