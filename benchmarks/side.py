"""One process of one side: import, wait for the signal to start, train, and print the time and the scores."""

import json
import os
import pickle
import sys
import time
from importlib import import_module
from pathlib import Path

import safetensors.numpy

from nofluke.config.imports import load
from nofluke.environment import collect_garbage_rarely, configure_keras
from nofluke.storage.runs import key
from nofluke.training.packets import Packet
from nofluke.training.workers import work


def main(side: str, order: Path) -> None:
    collect_garbage_rarely()
    kind, unit, problem, replicates, result = pickle.loads(order.read_bytes())
    point = unit.points[0]
    if kind == "lstm" and side != "jax":
        configure_keras()
        os.environ["KERAS_BACKEND"] = "jax" if side == "keras_jax" else "torch"
        import_module("keras")
    if side == "nofluke":
        if hasattr(load(unit.learner), "stack"):
            import_module("torch._dynamo")  # which recording a step would import

        def train(point, replicates):
            numbers, stored = list(replicates), {}
            for first in range(0, len(numbers), point.group):
                group = {k: replicates[k] for k in numbers[first : first + point.group]}
                stored |= safetensors.numpy.load(work(Packet(unit, 0, problem, group)).arrays)
            return [stored[key(0, k, "predictions", "test")] for k in numbers]
    else:
        train = getattr(import_module("benchmarks.in_jax" if side == "jax" else "benchmarks.plain"), kind)

    print("ready", flush=True)
    input()
    started = time.perf_counter()
    predictions = train(point, replicates)
    print(json.dumps(time.perf_counter() - started), flush=True)
    result.write_bytes(pickle.dumps(dict(zip(replicates, predictions, strict=True))))
    os._exit(0)  # no side is charged for unloading its libraries


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
