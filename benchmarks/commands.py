"""Run nofluke's commands as people do, and time them from start to exit."""

import os
import subprocess
import sys
import time
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd
from ruamel.yaml import YAML

from benchmarks.machine import peak_memory
from nofluke.config.params import to_yaml

_ABOVE_THE_VERDICTS = " replicates; "


@dataclass
class Shell:
    scratch: Path
    source: Path | None = None  # of another revision, in place of the installed one
    timings: list[dict] = field(default_factory=list)

    def call(self, folder, command, what=None, status=0, cores=None):
        environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
        environment |= {"PYTHONUNBUFFERED": "1"} | ({"PYTHONPATH": str(self.source)} if self.source else {})
        pinned = (lambda: os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:cores])) if cores else None
        streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        started, lines, verdict = time.perf_counter(), [], None
        with (
            peak_memory() as peak,
            subprocess.Popen(command.split(), cwd=folder, env=environment, preexec_fn=pinned, **streams) as process,
        ):
            for line in process.stdout:
                lines.append(line)
                if verdict is None and _ABOVE_THE_VERDICTS in line:
                    verdict = round(time.perf_counter() - started, 2)
            process.wait()
            seconds = round(time.perf_counter() - started, 2)
        if process.returncode != status:
            sys.exit(f"{command} exited with {process.returncode}:\n{''.join(lines)}")
        if what:
            self.timings.append({"what": what, "seconds": seconds, "verdict_seconds": verdict, "peak_mb": peak[0]})
            print(self.timings[-1], flush=True)

    def project(self, name, study, keep=None, **of_study):
        """A shipped study, and a function that changes its params."""
        self.call(self.scratch, f"nofluke init {name} --from {study}")
        folder = self.scratch / name
        params = YAML(typ="safe").load(folder / "params.yaml")
        if keep:
            params["variants"] = {keep: params["variants"][keep]}
            params["studies"][study] |= {"claims": {}, "compare": {}}

        def change(variants=None, **of_study):
            params["variants"] |= variants or {}
            params["studies"][study] |= of_study
            (folder / "params.yaml").write_text(to_yaml(params))

        change(**of_study)
        return folder, change

    def table(self, rows):
        """Write a file of 45 numbers, 4 categories and a target."""
        rng = np.random.default_rng(0)
        table = pd.DataFrame(rng.normal(size=(rows, 45)).round(4)).add_prefix("x")
        table[[f"c{n}" for n in range(4)]] = rng.choice(list("abcdef"), (rows, 4))
        table["y"] = table["x0"] * table["x1"] + np.sin(table["x2"]) + (table["c0"] == "a") + rng.normal(0, 0.3, rows)
        table.to_csv(self.scratch / f"{rows}.csv", index=False)
        return f"{rows}.csv"

    def large_arrays(self):
        """Make a project with arrays of MNIST's size and so little training that all else shows."""
        self.call(self.scratch, "nofluke init arrays")
        folder, rng = self.scratch / "arrays", np.random.default_rng(0)
        np.savez(folder / "images.npz", x=rng.random((60_000, 784), dtype=np.float32), y=rng.integers(10, size=60_000))
        (folder / "layer.py").write_text("from torch import nn\n\n\ndef layer():\n    return nn.Linear(784, 10)\n")
        study = {"data": {"task": "arrays", "file": "images.npz", "classes": 10}, "replicates": 64}
        variant = {"study": "images", "model": "layer.py:layer", "training": {"steps": 20}}
        (folder / "params.yaml").write_text(to_yaml({"studies": {"images": study}, "variants": {"layer": variant}}))
        return folder
