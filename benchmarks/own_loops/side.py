"""One timing, in a process of its own: `python -m benchmarks.own_loops.side FUNCTION WAY`."""

import gc
import json
import os
import resource
import sys
import time
from importlib import import_module
from itertools import batched
from statistics import median

REPLICATES = 64


def in_jax(name):
    """Already compiled, and with the quicker of two numbers of replicates at a time."""
    import jax

    train, timings = jax.jit(jax.vmap(getattr(import_module("benchmarks.own_loops.in_jax"), name))), []
    for size in (16, REPLICATES):
        keys = jax.random.split(jax.random.key(0), (REPLICATES // size, size))
        train(keys[0]).block_until_ready()
        started = time.perf_counter()
        losses = [loss for own in keys for loss in train(own).tolist()]
        timings.append(time.perf_counter() - started)
    return min(timings), losses


def in_pytorch(name, way):
    from benchmarks.own_loops import functions, later
    from nofluke.compiler.group import Group
    from nofluke.data.seeds import seed_libraries
    from nofluke.environment import collect_garbage_rarely, keep_freed_memory

    collect_garbage_rarely()
    keep_freed_memory()
    function = getattr(functions, name, None) or getattr(later, name)
    import_module("torch._dynamo")  # which the first optimiser would import
    import_module("nofluke.compiler.stepping.stepper")  # and the first marked step
    gc.collect()

    def replicate(seed):
        seed_libraries(seed)
        return function(functions.scan if way == "scan" else functions.calls)

    started, losses = time.perf_counter(), []
    if way == "plain":
        losses = [replicate(seed) for seed in range(3)]
    for seeds in batched(range(REPLICATES), 16, strict=True) if way != "plain" else ():
        group = Group(function)
        losses += group.run([lambda seed=seed: replicate(seed) for seed in seeds])
        if group.reasons:
            sys.exit(f"{name} was not compiled: {group.reasons}")
    return (time.perf_counter() - started) * REPLICATES / len(losses), losses


if __name__ == "__main__":
    name, way = sys.argv[1:]
    seconds, losses = in_jax(name) if way == "jax" else in_pytorch(name, way)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // (2**20 if sys.platform == "darwin" else 2**10)
    found = {"seconds": round(seconds, 2), "peak_mb": peak, "losses": [min(losses), median(losses), max(losses)]}
    print(json.dumps(found), flush=True)
    os._exit(0)
