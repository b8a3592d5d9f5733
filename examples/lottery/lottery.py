"""Iterative magnitude pruning, with which Frankle and Carbin (2019) found sparse networks that train by themselves."""

from copy import deepcopy

import torch
from sklearn.datasets import load_digits
from torch import nn
from torch.nn.functional import cross_entropy

import nofluke

# The same split for every replicate, so that a score for each test row can be compared.
images, labels = load_digits(return_X_y=True)
train_x, test_x = torch.tensor(images / 16, dtype=torch.float32).split(1200)
train_y, test_y = torch.tensor(labels).split(1200)


def network():
    return nn.Sequential(nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 10))


def weights(model):
    return [model[0].weight, model[2].weight]


def fit(model, masks, batches):
    """Train a copy of the model, with its pruned weights held at zero."""
    model = deepcopy(model)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)

    @torch.no_grad()
    def apply_masks():
        for weight, mask in zip(weights(model), masks, strict=True):
            weight *= mask

    @nofluke.step
    def update(rows):
        optimizer.zero_grad()
        cross_entropy(model(train_x[rows]), train_y[rows]).backward()
        optimizer.step()
        apply_masks()

    apply_masks()
    update.scan(batches)
    return model


def better_half(importance, mask):
    """A mask for the more important half of the weights that are left."""
    kept = importance.masked_fill(~mask, -1).flatten().topk(int(mask.sum()) // 2).indices
    return torch.zeros(mask.numel(), dtype=torch.bool).index_fill(0, kept, True).view_as(mask)


def train(seed, pruning="magnitude", rounds=4, reinitialise=False, steps=1000):
    torch.manual_seed(seed)
    start, other_start = network(), network()
    batches = torch.randint(len(train_x), (steps, 32))
    masks = [torch.ones_like(weight, dtype=torch.bool) for weight in weights(start)]

    for _ in range(rounds):
        if pruning == "magnitude":
            importances = [weight.detach().abs() for weight in weights(fit(start, masks, batches))]
        else:
            importances = [torch.rand(mask.shape) for mask in masks]
        masks = list(map(better_half, importances, masks, strict=True))

    model = fit(other_start if reinitialise else start, masks, batches)
    return {"accuracy": model(test_x).argmax(1) == test_y, "weights": sum(mask.sum() for mask in masks)}
