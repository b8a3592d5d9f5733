"""One process of one side: import, wait for the signal to start, train, and print the time and the scores."""

import gc
import json
import os
import pickle
import sys
import time
from functools import partial
from importlib import import_module
from pathlib import Path

import safetensors.numpy

from nofluke.config.imports import load
from nofluke.environment import collect_garbage_rarely, configure_keras
from nofluke.errors import TrainApart
from nofluke.storage.runs import key
from nofluke.training.learner import COMPILED
from nofluke.training.packets import Outcome, Packet
from nofluke.training.workers import work


def outcomes(packet: Packet) -> list[Outcome]:
    try:
        done = [work(packet)]
    except TrainApart:
        done = [work(each) for each in packet.one_by_one()]
    if methods := {method for each in done for method in each.methods} - {COMPILED}:
        sys.exit(f"{packet.unit.name} was not compiled: {methods}")
    return done


def main(side: str, order: Path) -> None:
    collect_garbage_rarely()
    kind, unit, problem, replicates, result = pickle.loads(order.read_bytes())
    point = unit.points[0]
    if kind in ("lstm", "own_keras") and side != "jax":
        configure_keras()
        os.environ["KERAS_BACKEND"] = "jax" if side == "keras_jax" else "torch"
        import_module("keras")
    if side == "nofluke":
        load(unit.learner)

        def train(point, replicates):
            numbers, stored = list(replicates), {}
            for first in range(0, len(numbers), point.group):
                group = {k: replicates[k] for k in numbers[first : first + point.group]}
                for outcome in outcomes(Packet(unit, 0, problem, group)):
                    stored |= safetensors.numpy.load(outcome.arrays)
            return [stored[key(0, k, "predictions", "test")] for k in numbers]
    else:
        train = getattr(import_module("benchmarks.in_jax" if side == "jax" else "benchmarks.plain"), kind)
        train = partial(train, problem=problem) if kind.startswith("own") else train

    if side != "jax":
        import_module("torch._dynamo")  # which the first optimiser would import
    gc.collect()  # what the imports left
    print("ready", flush=True)
    input()
    started = time.perf_counter()
    predictions = train(point, replicates)
    print(json.dumps(time.perf_counter() - started), flush=True)
    result.write_bytes(pickle.dumps(dict(zip(replicates, predictions, strict=True))))
    os._exit(0)  # no side is charged for unloading its libraries


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
