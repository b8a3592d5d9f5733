"""Time every command as people call it, on small and large inputs: `python -m benchmarks.breadth`."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from ruamel.yaml import YAML

from benchmarks.machine import hardware, peak_memory
from nofluke.config.params import to_yaml

RESULTS = Path(__file__).with_name("breadth.json")
TIMINGS = []


def call(folder, command, what=None, status=0, cores=None):
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    pinned = (lambda: os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:cores])) if cores else None
    started = time.perf_counter()
    with peak_memory() as peak:
        done = subprocess.run(
            command.split(), cwd=folder, env=environment, capture_output=True, text=True, preexec_fn=pinned
        )
    if done.returncode != status:
        sys.exit(f"{command} exited with {done.returncode}:\n{done.stdout}{done.stderr}")
    if what:
        TIMINGS.append({"what": what, "seconds": round(time.perf_counter() - started, 2), "peak_mb": peak[0]})
        print(TIMINGS[-1], flush=True)


def project(scratch, name, study, keep=None):
    """A shipped study, and a function that changes its params."""
    call(scratch, f"nofluke init {name} --from {study}")
    folder = scratch / name
    params = YAML(typ="safe").load(folder / "params.yaml")
    if keep:
        params["variants"] = {keep: params["variants"][keep]}
        params["studies"][study] |= {"claims": {}, "compare": {}}

    def change(variants=None, **of_study):
        params["variants"] |= variants or {}
        params["studies"][study] |= of_study
        (folder / "params.yaml").write_text(to_yaml(params))

    change()
    return folder, change


def editing(scratch):
    call(scratch, "nofluke --help", "nofluke --help")
    folder, change = project(scratch, "editing", "positional")
    call(folder, "nofluke run", "run: the positional study, 13 variants, from nothing")
    call(folder, "dvc repro", "dvc repro with nothing to do")
    call(folder, "nofluke run", "run with nothing to do")
    call(folder, "nofluke check", "check")
    for command, rate in (("nofluke run", 0.002), ("dvc repro", 0.003)):
        change({"positional_none": {"study": "positional", "model": "transformer", "training": {"lr": rate}}})
        call(folder, command, f"{command} after one Transformer variant changed")
    call(folder, "nofluke stage report positional", "the report stage alone")
    call(folder, "nofluke stage track positional", "the track stage with nothing new")
    call(
        folder,
        "nofluke verdict results/positional/scores.csv --metric mse --reference positional_ramp --lower-is-better",
        "verdict on 960 scores",
    )
    change(replicates=0)
    call(folder, "nofluke run", "run refusing bad params", status=2)


def scaling(scratch):
    folder, change = project(scratch, "scaling", "positional", keep="positional_ramp")
    call(folder, "nofluke run")
    for seed, (replicates, cores) in enumerate([(4, 2), (32, 2), (256, 2), (256, 1)], 1):
        change(replicates=replicates, seed=seed)
        call(
            folder,
            "nofluke run",
            f"run: one Transformer, {replicates} replicates, on {cores} of the cores",
            cores=cores,
        )
    variant = {"study": "positional", "model": "transformer", "training": {"epochs": 10}}
    for what, data, changed in [
        ("width 32", {}, {"options": {"width": 32, "feedforward": 64}}),
        ("24 features", {"features": 24}, {}),
        ("batch 100, 2,000 rows", {"train_rows": 2000}, {"training": {"epochs": 10, "batch_size": 100}}),
        ("batch 100, 20,000 rows", {"train_rows": 20_000}, {"training": {"epochs": 10, "batch_size": 100}}),
    ]:
        change({"positional_ramp": variant | changed}, replicates=32, data={"task": "teacher", **data})
        call(folder, "nofluke run", f"run: one Transformer, 32 replicates, 10 epochs, {what}")


def many_variants(scratch):
    folder, change = project(scratch, "many", "positional", keep="positional_mlp")
    change(
        {
            f"mlp_{n}": {"study": "positional", "like": "positional_mlp", "options": {"hidden": [n]}}
            for n in range(1, 100)
        }
    )
    call(folder, "nofluke run", "run: 100 MLP variants, from nothing")
    call(folder, "dvc repro", "dvc repro with nothing to do, 100 variants")
    call(folder, "nofluke run", "run with nothing to do, 100 variants")


def all_cores(scratch):
    for cores in (2, 1):
        folder, _ = project(scratch, f"waves_{cores}", "waves")
        call(folder, "nofluke run", f"run: the waves study, on {cores} of the cores", cores=cores)
    for cores in (2, 1):
        folder, change = project(scratch, f"roots_{cores}", "roots", keep="roots_lstm")
        change(replicates=4)
        call(folder, "nofluke run", f"run: roots_lstm, 4 replicates, on {cores} of the cores", cores=cores)


def tables(scratch):
    rng = np.random.default_rng(0)
    for rows in (1000, 100_000):
        table = pd.DataFrame(rng.normal(size=(rows, 45)).round(4)).add_prefix("x")
        table[[f"c{n}" for n in range(4)]] = rng.choice(list("abcdef"), (rows, 4))
        table["y"] = table["x0"] * table["x1"] + np.sin(table["x2"]) + (table["c0"] == "a") + rng.normal(0, 0.3, rows)
        table.to_csv(scratch / f"{rows}.csv", index=False)
        call(
            scratch, f"nofluke compare {rows}.csv --target y --out table_{rows}", f"compare: {rows:,} rows × 50 columns"
        )
        for variant in ("mlp", "trees"):
            call(
                scratch,
                f"nofluke predict {variant} {rows}.csv --project table_{rows}",
                f"predict: {variant}, {rows:,} rows",
            )


def main():
    with tempfile.TemporaryDirectory() as scratch:
        call(scratch, "nofluke init starter")
        call(Path(scratch, "starter"), "nofluke run", "run: the project that init writes")
        for part in (editing, scaling, many_variants, all_cores, tables):
            part(Path(scratch))
            RESULTS.write_text(json.dumps({"hardware": hardware(), "timings": TIMINGS}, indent=1) + "\n")


if __name__ == "__main__":
    main()
