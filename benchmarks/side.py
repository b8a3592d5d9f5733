"""One process of one side: import, wait for the signal to start, train, and print the time and the scores."""

import gc
import json
import os
import pickle
import sys
import time
from dataclasses import replace
from functools import partial
from importlib import import_module
from itertools import batched
from pathlib import Path

from nofluke.engine.encoding import decode_by_kind
from nofluke.engine.plan.catalog import build_learner
from nofluke.engine.runs import Outcome
from nofluke.engine.workers.shared_files import new_ledger
from nofluke.engine.workers.work_items import WorkItem
from nofluke.environment import collect_garbage_rarely, configure_keras, keep_freed_memory
from nofluke.project.fingerprints.loaded import loaded_libraries, loaded_modules
from nofluke.project.isolation import train_watched
from nofluke.project.staleness import require_unchanged
from nofluke.training.learner import COMPILED


def outcomes(item: WorkItem) -> dict[int, Outcome]:
    turn = train_watched([item])
    done = dict(turn.outcomes)
    for replicate, splits in item.splits.items() if turn.apart else ():
        done |= train_watched([replace(item, splits={replicate: splits})]).outcomes
    if methods := {method for outcome in done.values() for method in outcome.methods} - {COMPILED}:
        sys.exit(f"{item.spec.name} was not compiled: {methods}")
    return done


def main(side: str, order: Path) -> None:
    collect_garbage_rarely()
    keep_freed_memory()
    kind, spec, metadata, replicates, result = pickle.loads(order.read_bytes())
    trial = spec.trials[0]
    if kind in ("lstm", "own_keras") and side != "jax":
        configure_keras()
        os.environ["KERAS_BACKEND"] = "jax" if side == "keras_jax" else "torch"
        import_module("keras")
    if side == "nofluke":
        build_learner(spec.learner, trial.options)
        import_module("nofluke.compiler.stepping.stepper")  # which the first marked step would import
        require_unchanged(spec.code)  # which parses the sources; a worker is handed their hashes when it starts
        loaded_libraries(spec.code, loaded_modules())  # and what each library requires

        def train(trial, replicates):
            stored = {}
            with new_ledger() as ledger:
                for group in batched(replicates.items(), trial.group, strict=False):
                    stored |= outcomes(WorkItem(spec, 0, metadata, dict(group), ledger))
            return [decode_by_kind(stored[0, k].arrays)["predictions"]["test"] for k in replicates]
    else:
        train = getattr(import_module("benchmarks.in_jax" if side == "jax" else "benchmarks.plain"), kind)
        train = partial(train, metadata=metadata) if kind.startswith("own") else train

    if side != "jax":
        import_module("torch._dynamo")  # which the first optimiser would import
    gc.collect()  # what the imports left
    print("ready", flush=True)
    input()
    started = time.perf_counter()
    predictions = train(trial, replicates)
    print(json.dumps(time.perf_counter() - started), flush=True)
    result.write_bytes(pickle.dumps(dict(zip(replicates, predictions, strict=True))))
    os._exit(0)  # no side is charged for unloading its libraries


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
