"""Time `nofluke.compare` against plain loops, and with each feature at two sizes: `python -m benchmarks.features`."""

import contextlib
import io
import json
import sys
import time
from pathlib import Path
from statistics import median

import numpy as np
import torch
from torch import nn

import nofluke
from benchmarks.machine import hardware

RESULTS = Path(__file__).with_name("features.json")
STEPS = 2000


def parity(rng, rows, length=8):
    bits = rng.integers(2, size=(rows, length))
    return bits[..., None] + rng.normal(0, 0.1, (rows, length, 1)), bits.sum(1) % 2


class Recurrent(nn.Module):
    def __init__(self, cell=nn.GRU, width=16):
        super().__init__()
        self.cell, self.last = cell(1, width, batch_first=True), nn.Linear(width, 2)

    def forward(self, x):
        return self.last(self.cell(x)[0][:, -1])


def mlp(width=32, activation=nn.ReLU):
    return nn.Sequential(nn.Flatten(), nn.Linear(8, width), activation(), nn.Linear(width, 2))


class Variational(nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder, self.decoder = nn.Linear(8, 32), nn.Linear(16, 2)

    def forward(self, x):
        mean, log_variance = self.encoder(x.flatten(1)).chunk(2, dim=1)
        return self.decoder((mean + torch.randn_like(mean) * (log_variance / 2).exp()).relu()), mean, log_variance


def evidence(output, target):
    logits, mean, log_variance = output
    divergence = (mean.square() + log_variance.exp() - log_variance - 1).mean() / 2
    return nn.functional.cross_entropy(logits, target) + divergence / 100


def jitter(inputs):
    return inputs + torch.randn_like(inputs) / 10


def plain_run(model):
    inputs, targets = (torch.tensor(each) for each in parity(np.random.default_rng(0), 1000))
    inputs, optimizer = inputs.float(), torch.optim.Adam(model.parameters())
    for batch in torch.randint(1000, (STEPS, 32)):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(inputs[batch]), targets[batch]).backward()
        optimizer.step()


def seconds(function, *arguments, **keywords):
    started = time.perf_counter()
    with contextlib.redirect_stdout(io.StringIO()) as log:
        function(*arguments, **keywords)
    if "plain loop" in log.getvalue():
        sys.exit(log.getvalue())
    return round(time.perf_counter() - started, 2)


def against_plain_loops():
    pairs = {
        "MLPs of width 32": (mlp, {"activation": nn.Tanh}),
        "A GRU and an LSTM of width 16": (Recurrent, {"cell": nn.LSTM}),
    }
    torch.set_num_threads(1)  # which is the fastest for such small models
    for name, (model, other) in pairs.items():
        variants = {"first": model, "second": {"model": model, "options": other}}
        ours = seconds(nofluke.compare, variants, {"task": parity, "classes": 2}, training={"steps": STEPS})
        yield {"what": name, "seconds": ours, "plain_run": median(seconds(plain_run, model()) for _ in range(3))}


def features(size):
    """One MLP over 64 replicates, with `size` times the rows and the steps."""
    data = {"task": parity, "classes": 2, "train_rows": 1000 * size, "test_rows": 1000 * size}
    arrays = parity(np.random.default_rng(0), 2000 * size)
    cases = {
        "No feature": ({}, {}),
        "Arrays": ({}, {"data": arrays}),
        "Curves at 20 points": ({"training": {"eval_every": 100 * size}}, {}),
        "RMSprop": ({"training": {"optimizer": torch.optim.RMSprop}}, {}),
        "A scheduler": ({"training": {"schedule": torch.optim.lr_scheduler.CosineAnnealingLR}}, {}),
        "Augmentation": ({"training": {"augment": jitter}}, {}),
        "A variational model and its loss": ({"model": Variational, "training": {"loss": evidence}}, {}),
        "An ablation of 4 combinations": ({"sweep": {"lr": [0.001, 0.01], "activation": [nn.ReLU, nn.Tanh]}}, {}),
        "A suite of 4 tasks": ({}, {"suite": {f"task_{n}": {"data": {}} for n in range(4)}}),
    }
    for name, (variant, study) in cases.items():
        study = {"data": data, "training": {"steps": STEPS * size}} | study
        yield name, seconds(nofluke.compare, {"mlp": {"model": mlp} | variant}, **study)


def main():
    found = {"hardware": hardware(), "against_plain": list(against_plain_loops())}
    found |= {"small": dict(features(1)), "large": dict(features(10))}
    RESULTS.write_text(json.dumps(found, indent=1) + "\n")


if __name__ == "__main__":
    main()
