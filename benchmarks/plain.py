"""The write-ups' way: one replicate at a time. Each function returns the test predictions of each."""

from functools import partial
from itertools import chain, islice

import numpy as np
import torch

from benchmarks.stock import StockForecaster, StockTransformer, stock_lstm
from nofluke.models.user_network import UserNetwork
from nofluke.training.learner import Job


def _batches(rows, training):
    epochs = (torch.randperm(rows).split(training.batch_size) for _ in range(training.steps or training.epochs))
    return islice(chain.from_iterable(epochs), training.steps)


def _fit(build, loss, trial, replicates):
    torch.set_num_threads(1)  # a second thread only slows models this small
    training, predictions = trial.training, []
    for seed, splits in replicates.items():
        torch.manual_seed(seed)
        model = build()
        optimizer = torch.optim.Adam(model.parameters(), training.lr, training.betas, training.eps, fused=True)
        inputs, targets = torch.tensor(splits["train"].inputs), torch.tensor(splits["train"].targets)
        for batch in _batches(len(inputs), training):
            optimizer.zero_grad()
            loss(model(inputs[batch]), targets[batch]).backward()
            optimizer.step()
        with torch.no_grad():
            predictions.append(model.eval()(torch.tensor(splits["test"].inputs)).numpy())
    return predictions


def transformer(trial, replicates):
    return _fit(StockTransformer, torch.nn.functional.mse_loss, trial, replicates)


def _builder(trial, replicates, metadata):
    job = Job(metadata, trial.training, [], [next(iter(replicates.values()))["train"]])
    return partial(UserNetwork.model_validate(trial.options).build, job)


def own_module(trial, replicates, metadata):
    def loss(outputs, targets):
        if metadata.classes:
            return torch.nn.functional.cross_entropy(outputs.flatten(0, -2), targets.flatten())
        return torch.nn.functional.mse_loss(outputs[:, 0], targets)

    outputs = _fit(_builder(trial, replicates, metadata), loss, trial, replicates)
    return [torch.tensor(each).softmax(-1).numpy() if metadata.classes else each[:, 0] for each in outputs]


def own_keras(trial, replicates, metadata):
    """On the torch backend, whose `train_step` is what nofluke records."""
    import keras

    torch.set_num_threads(1)
    training, predictions = trial.training, []
    for seed, splits in replicates.items():
        keras.utils.set_random_seed(seed)
        model = _builder(trial, replicates, metadata)()
        model.compile(keras.optimizers.Adam(training.lr, epsilon=training.eps), "mse")
        inputs, targets = torch.tensor(splits["train"].inputs), torch.tensor(splits["train"].targets)
        for batch in _batches(len(inputs), training):
            model.train_step((inputs[batch], targets[batch]))
        predictions.append(model.predict(splits["test"].inputs, 1024, 0)[:, 0])
    return predictions


def attention(trial, replicates):
    def relative(predicted, wanted):
        return (predicted - wanted).norm() / wanted.norm()

    return _fit(lambda: StockForecaster(trial.options["width"]), relative, trial, replicates)


def last_digit(trial, replicates):
    predictions = []
    for seed, splits in replicates.items():
        rng = np.random.default_rng(seed)
        inputs = (splits["train"].inputs / 10 + 0.05).astype(np.float32)
        targets = np.where(np.eye(10)[splits["train"].targets], 0.99, 0.01).astype(np.float32)
        weights = rng.normal(0, inputs.shape[1] ** -0.5, (10, inputs.shape[1])).astype(np.float32)
        for _ in range(trial.training.epochs):
            order = rng.permutation(len(inputs))
            for x, y in zip(inputs[order], targets[order], strict=True):
                z = 1 / (1 + np.exp(-weights @ x))
                weights -= 2 * trial.training.lr * ((z - y) * z * (1 - z))[:, None] * x
        predictions.append((splits["test"].inputs / 10 + 0.05) @ weights.T)
    return predictions


def lstm(trial, replicates):
    """Keras's `fit`, on whichever backend this process has."""
    import keras

    training, predictions = trial.training, []
    for seed, splits in replicates.items():
        keras.utils.set_random_seed(seed)
        train = splits["train"]
        model = stock_lstm(train.inputs.shape[1], *train.targets.shape[1:])
        model.compile("adam", "mae", steps_per_execution=25 if keras.backend.backend() == "jax" else 1)
        model.fit(train.inputs[..., None].astype(np.float32), train.targets, training.batch_size, training.epochs, 0)
        predictions.append(model.predict(splits["test"].inputs[..., None].astype(np.float32), 1024, 0))
    return predictions
