"""Time each function in each way, on one core, and write benchmarks/own_loops.json."""

import json
import os
import subprocess
import sys
from pathlib import Path

from benchmarks.machine import hardware
from benchmarks.own_loops import functions, later

RESULTS = Path(__file__).parents[1] / "own_loops.json"
_WITHOUT_SCAN = {"mlp_with_a_loader", "policy_gradient"}  # their own Python runs between the steps
_IN_JAX = {"physics_informed", "gan"}
_XLA = ("", "--xla_cpu_experimental_ynn_fusion_type=")  # with and without its experimental fusions


def timed(name: str, way: str, xla: str = "") -> dict:
    command = [sys.executable, "-m", "benchmarks.own_loops.side", name, way]
    environment = os.environ | {"OMP_NUM_THREADS": "1", "XLA_FLAGS": xla}
    return json.loads(subprocess.run(command, env=environment, check=True, stdout=subprocess.PIPE).stdout)


def measured(name: str) -> dict:
    ways = {way: timed(name, way) for way in ("plain", "calls", *["scan"] * (name not in _WITHOUT_SCAN))}
    if name in _IN_JAX:
        ways["jax"] = min((timed(name, "jax", flags) for flags in _XLA), key=lambda found: found["seconds"])
    least, _, most = ways["calls"]["losses"]
    if differing := [way for way, found in ways.items() if found["losses"][0] > most or found["losses"][2] < least]:
        sys.exit(f"the losses of {name} do not agree: {differing}")
    print(name, {way: found["seconds"] for way, found in ways.items()}, flush=True)
    return ways


def main(names: list[str]) -> None:
    if hasattr(os, "sched_setaffinity"):  # XLA starts a thread for every core that it can see
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[-1:])
    every = [function.__name__ for function in (*functions.FUNCTIONS, *later.FUNCTIONS, functions.large_data_set)]
    found = json.loads(RESULTS.read_text())["functions"] if names and RESULTS.is_file() else {}
    for name in names or every:
        found[name] = measured(name)
        in_order = {name: found[name] for name in every if name in found}
        RESULTS.write_text(json.dumps({"hardware": hardware(), "functions": in_order}, indent=1) + "\n")


if __name__ == "__main__":
    main(sys.argv[1:])
