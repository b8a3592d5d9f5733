"""SGD, Adam and AdamW on one flat [replicates, parameters] buffer."""

import numpy as np
import torch
from torch import Tensor

from nofluke.config.recipe import Training
from nofluke.rows import Array


def learning_rate(training: Training, done: Array, budget: Array) -> Array:
    """For the update that follows `done` of `budget` updates."""
    warmup = np.floor(training.warmup * budget)
    past = np.clip((done - warmup) / (budget - warmup), 0, 1)
    decay = {"constant": 1.0, "linear": 1 - past, "cosine": (1 + np.cos(np.pi * past)) / 2}[training.schedule]
    return training.lr * np.where(done < warmup, (done + 1) / np.maximum(warmup, 1), decay)


def coefficients(training: Training, done: Array, budget: Array, active: Array) -> Array:
    """[steps, 4, replicates, 1]: all that varies from step to step, so that `update` is one fixed graph.

    They are: whether the replicate takes this step, its learning rate, its step size after bias
    correction, and its epsilon.
    """
    rate = learning_rate(training, done, budget) * active
    if training.optimizer == "sgd":
        size, eps = rate, np.zeros_like(rate)
    else:
        first, second = (1 - beta ** (done + 1.0) for beta in training.betas)
        size = rate * np.sqrt(second) / first
        # Keras adds epsilon before correcting the second moment's bias, and PyTorch after.
        eps = training.eps * (np.ones_like(rate) if training.optimizer == "keras_adam" else np.sqrt(second))
    return np.stack([active, rate, size, eps], axis=1)[..., None]


def update(training: Training, weights: Tensor, mean: Tensor, square: Tensor, gradient: Tensor, step: Tensor) -> None:
    """Move the weights and both moments in place, given one step's `coefficients`."""
    active, rate, size, eps = step.unbind()
    if training.clip:
        gradient = gradient * (training.clip / (gradient.norm(dim=1, keepdim=True) + 1e-6)).clamp(max=1)
    if training.weight_decay and training.optimizer == "adamw":
        weights.mul_(1 - rate * training.weight_decay)
    elif training.weight_decay:
        gradient = torch.add(gradient, weights, alpha=training.weight_decay)

    if training.optimizer == "sgd":
        mean.lerp_(torch.add(gradient, mean, alpha=training.momentum), active)
        weights.addcmul_(mean, size, value=-1)
    else:
        mean.lerp_(gradient, active * (1 - training.betas[0]))
        square.lerp_(gradient * gradient, active * (1 - training.betas[1]))
        root = square.rsqrt().reciprocal_()  # PyTorch's sqrt is several times slower, above all on zeros
        weights.addcdiv_(mean * size, root.add_(eps), value=-1)
