"""Time one step of the ordinary models against JAX and `torch.compile`: `python -m benchmarks.peers [CASE ...]`.

Each side has a process of its own, on one core. No side is charged for compiling.
"""

import inspect
import json
import multiprocessing
import os
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch.nn import functional
from torch.utils.flop_counter import FlopCounterMode

import nofluke
from benchmarks import ordinary
from benchmarks.cases import ORDINARY
from benchmarks.limit import peak_flops
from benchmarks.machine import hardware
from nofluke.compiler.record.sandbox import simple_kernels
from nofluke.environment import keep_freed_memory

RESULTS = Path(__file__).with_name("peers.json")
# The steps in a timing, and the replicates that nofluke trains: sixteen where they share vectors.
SIZES = {"cnn_8": (200, 16), "gpt_16": (50, 16), "mlp_256": (600, 2), "cnn_32": (60, 2), "lstm_128": (30, 2)}
SIZES |= {"gpt_64": (25, 2), "gpt_256": (10, 2)}
_LONGER = 5  # times the steps, in the longer of nofluke's two runs


class Workload:
    """A case's model, and a batch for each step."""

    def __init__(self, name: str) -> None:
        case, (self.steps, self.replicates) = ORDINARY[name], SIZES[name]
        self.options, self.training = case.changed["options"], case.changed["training"]
        self.kind = getattr(ordinary, case.changed["model"].partition(":")[2])
        task, size = getattr(ordinary, case.data["task"].partition(":")[2]), self.training["batch_size"]
        self.data = case.data | {"task": task, "train_rows": 2048, "test_rows": size}
        rows = task(np.random.default_rng(0), self.steps * size, **_accepted(task, case.data))
        rows = (array.astype(np.float32) if array.dtype.kind == "f" else array for array in rows)
        self.inputs, self.targets = (array.reshape(self.steps, size, *array.shape[1:]) for array in rows)
        shape = self.inputs.shape[2:]
        sizes = case.data | {"inputs": shape[-1], "input_shape": shape, "outputs": case.data.get("classes", 1)}
        torch.manual_seed(0)
        self.model = self.kind(**_accepted(self.kind, sizes), **self.options)

    def loss(self, x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
        if y.is_floating_point():
            return functional.mse_loss(self.model(x)[:, 0], y)
        return functional.cross_entropy(self.model(x).flatten(0, -2), y.flatten())

    def first_loss(self) -> torch.Tensor:
        return self.loss(torch.tensor(self.inputs[0]), torch.tensor(self.targets[0]))


def _accepted(function, values: dict) -> dict:
    return {name: value for name, value in values.items() if name in inspect.signature(function).parameters}


def _seconds(work) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def _best(work) -> float:
    """The first of the runs may compile."""
    return min(_seconds(work) for _ in range(4))


def in_nofluke(workload: Workload) -> float:
    """What the further steps of a longer study cost, with their batches and audits."""

    def study(steps):
        variants = {"model": {"model": workload.kind, "options": workload.options}}
        training = workload.training | {"steps": steps}
        nofluke.compare(variants, workload.data, training=training, replicates=workload.replicates, workers=1)

    lengths = (workload.steps, _LONGER * workload.steps)
    short, long = np.min([[_seconds(partial(study, steps)) for steps in lengths] for _ in range(3)], axis=0)
    return (long - short) / (lengths[1] - lengths[0]) / workload.replicates


def in_pytorch(workload: Workload, compiles: bool = False) -> float:
    optimizer = torch.optim.Adam(workload.model.parameters(), workload.training["lr"], fused=True)
    loss = torch.compile(workload.loss, dynamic=False, options={"cpp_wrapper": True}) if compiles else workload.loss
    batches = [(torch.tensor(x), torch.tensor(y)) for x, y in zip(workload.inputs, workload.targets, strict=True)]

    def train():
        for batch in batches:
            optimizer.zero_grad()
            loss(*batch).backward()
            optimizer.step()

    return _best(train) / workload.steps


def in_jax(workload: Workload) -> float:
    """The faster of one replicate at a time and, for a small model, eight under `vmap`."""
    import jax

    from benchmarks.ordinary_in_jax import MODELS, converted, loss_of, train

    forward = partial(MODELS[workload.kind.__name__], **workload.options)
    weights = converted({name: weight.detach().numpy() for name, weight in workload.model.named_parameters()})
    batches = jax.numpy.asarray(workload.inputs), jax.numpy.asarray(workload.targets)
    for module in workload.model.modules():
        module.training = isinstance(module, torch.nn.BatchNorm2d)  # without dropout
    found = jax.jit(partial(loss_of, forward))(weights, batches[0][0], batches[1][0])
    np.testing.assert_allclose(found, workload.first_loss().item(), rtol=1e-4, err_msg="JAX has another model")

    one = partial(train, forward, workload.training["lr"])
    alone, together = jax.jit(one), jax.jit(jax.vmap(one, (0, None, None)))
    seconds = _best(lambda: jax.block_until_ready(alone(weights, *batches)))
    if workload.replicates >= 8:
        many = jax.tree.map(lambda weight: jax.numpy.stack([weight] * 8), weights)
        seconds = min(seconds, _best(lambda: jax.block_until_ready(together(many, *batches))) / 8)
    return seconds / workload.steps


def operations(workload: Workload) -> int:
    """The multiplications and additions in a step's matrix products and convolutions."""
    with simple_kernels(), FlopCounterMode(display=False) as counter:
        workload.first_loss().backward()
    return counter.get_total_flops()


SIDES = {"nofluke": in_nofluke, "jax": in_jax, "torch_compile": partial(in_pytorch, compiles=True), "plain": in_pytorch}


def _milliseconds(side: str, names: list[str]) -> list[float]:
    keep_freed_memory()
    torch.set_num_threads(1)
    return [round(1000 * float(SIDES[side](Workload(name))), 4) for name in names]


def main(names: list[str]) -> None:
    if unknown := set(names) - set(SIZES):
        sys.exit(f"unknown case {unknown.pop()}. Choose from: {', '.join(SIZES)}")
    machine, times = hardware(), {}
    rows = {row["case"]: row for row in json.loads(RESULTS.read_text())} if names and RESULTS.is_file() else {}
    names = names or list(SIZES)
    if hasattr(os, "sched_setaffinity"):  # XLA starts a thread for every core that it can see
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    for side in SIDES:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            times[side] = process.submit(_milliseconds, side, names).result()
        print(side, dict(zip(names, times[side], strict=True)), flush=True)
    limit = peak_flops()
    for number, name in enumerate(names):
        own = {side: times[side][number] for side in SIDES}
        ours, best = own["nofluke"], min(time for side, time in own.items() if side != "nofluke")
        share = operations(Workload(name)) / (ours / 1000) / limit
        rows[name] = {"case": name, "milliseconds": own, "over_best_peer": round(best / ours, 2)}
        rows[name] |= {"share_of_limit": round(share, 3), "limit_gflops": round(limit / 1e9, 1), "hardware": machine}
        print(f"{name}: {best / ours:.2f}× the best peer, and {share:.0%} of {limit / 1e9:.0f} GFLOP/s")
    RESULTS.write_text(json.dumps([rows[name] for name in SIZES if name in rows], indent=1) + "\n")


if __name__ == "__main__":
    main(sys.argv[1:])
