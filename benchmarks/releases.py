"""Time the same commands in this tree and at an earlier revision: `python -m benchmarks.releases REVISION`."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.commands import Shell
from benchmarks.machine import hardware

RESULTS = Path(__file__).with_name("releases.json")
REPLICATES = 32


def editing(shell):
    folder, change = shell.project("editing", "positional", replicates=REPLICATES)
    shell.call(folder, "nofluke run", "run: the positional study, from nothing")
    for rate in (0.002, 0.003, 0.004):
        change({"positional_none": {"study": "positional", "model": "transformer", "training": {"lr": rate}}})
        shell.call(folder, "nofluke run", "run after one Transformer variant changed")
        shell.call(folder, "nofluke run", "run with nothing to do")
        change({"positional_none": {"study": "positional", "model": "transformer", "training": {"lr": rate / 10}}})
        shell.call(folder, "dvc repro", "dvc repro after one variant changed")


def many_variants(shell):
    folder, change = shell.project("many", "positional", keep="positional_mlp", replicates=REPLICATES)
    like = {"study": "positional", "like": "positional_mlp"}
    change({f"mlp_{n}": like | {"options": {"hidden": [n]}} for n in range(1, 100)})
    shell.call(folder, "nofluke run", "run: 100 MLP variants, from nothing")


def tables(shell):
    for rows in (1000, 100_000):
        file = shell.table(rows)
        shell.call(shell.scratch, f"nofluke compare {file} --target y --out t{rows}", f"compare: {rows:,} rows × 50")
    for variant in ("trees", "mlp"):
        what = f"predict: {variant}, {rows:,} rows"
        shell.call(shell.scratch, f"nofluke predict {variant} {file} --project t{rows}", what)


def large_arrays(shell):
    shell.call(shell.large_arrays(), "nofluke run", "run: arrays of 60,000 × 784, 64 replicates of 20 steps")


def timings(source=None):
    with tempfile.TemporaryDirectory() as scratch:
        shell = Shell(Path(scratch), source)
        shell.call(scratch, "nofluke init starter")
        shell.call(Path(scratch, "starter"), "nofluke run")  # fills the caches of bytecode and fonts
        for part in (editing, many_variants, tables, large_arrays):
            part(shell)
        return shell.timings


def main(revision):
    with tempfile.TemporaryDirectory() as earlier:
        archive = subprocess.run(["git", "archive", revision], capture_output=True, check=True).stdout
        subprocess.run(["tar", "-x", "-C", earlier], input=archive, check=True)
        sides = {"then": timings(Path(earlier, "src")), "now": timings()}
    RESULTS.write_text(json.dumps({"hardware": hardware(), "revision": revision, **sides}, indent=1) + "\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
