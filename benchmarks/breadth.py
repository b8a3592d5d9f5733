"""Time commands on inputs of other sizes and kinds: `python -m benchmarks.breadth`."""

import json
import tempfile
from pathlib import Path

from benchmarks.commands import Shell
from benchmarks.machine import hardware

RESULTS = Path(__file__).with_name("breadth.json")


def examples(shell):
    for name in ("starter", "grokking", "digits"):
        shell.call(shell.scratch, f"nofluke init {name} --from {name}")
        shell.call(shell.scratch / name, "nofluke run", f"run: the {name} example")
    folder = shell.scratch / "starter"
    shell.call(folder, "nofluke --help", "nofluke --help")
    shell.call(folder, "dvc repro", "dvc repro with nothing to do")
    shell.call(folder, "nofluke check", "check")
    scores = "results/starter/scores.csv --metric mse --reference plain --lower-is-better"
    shell.call(folder, f"nofluke verdict {scores}", "verdict on 320 scores")


def scaling(shell):
    folder, change = shell.project("scaling", "positional", keep="positional_ramp")
    shell.call(folder, "nofluke run")
    for seed, (replicates, cores) in enumerate([(64, 2), (640, 2), (640, 1)], 1):
        change(replicates=replicates, seed=seed)
        what = f"run: one Transformer, {replicates} replicates, on {cores} of the cores"
        shell.call(folder, "nofluke run", what, cores=cores)


def tables(shell):
    for rows in (1000, 10_000):
        file = shell.table(rows)
        shell.call(shell.scratch, f"nofluke compare {file} --target y --out t{rows}", f"compare: {rows:,} rows × 50")
        for variant in ("mlp", "trees"):
            what = f"predict: {variant}, {rows:,} rows"
            shell.call(shell.scratch, f"nofluke predict {variant} {file} --project t{rows}", what)


def main():
    with tempfile.TemporaryDirectory() as scratch:
        shell = Shell(Path(scratch))
        for part in (examples, scaling, tables):
            part(shell)
    RESULTS.write_text(json.dumps({"hardware": hardware(), "timings": shell.timings}, indent=1) + "\n")


if __name__ == "__main__":
    main()
