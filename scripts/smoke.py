"""Run every stage, task and model at tiny sizes, in a scratch project. Works on any system."""

import json
import math
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from ruamel.yaml import YAML

from nofluke.config.params import to_yaml
from nofluke.engine.plan.catalog import MODELS, TASKS

ROOT = Path(__file__).parents[1]
TINY_DATA = {"train_rows": 60, "test_rows": 30, "points": 150, "test_curves": 2}
TINY_BUDGET = {"epochs": 2, "steps": 2}


def shrink(settings: dict, sizes: dict[str, int]) -> None:
    settings.update({key: size for key, size in sizes.items() if key in settings})


def tiny_params() -> dict:
    """The shipped studies and examples, a table and a series."""
    params = YAML(typ="safe").load(ROOT / "params.yaml")
    for example in sorted(ROOT.glob("examples/*/params.yaml")):
        for block, entries in YAML(typ="safe").load(example).items():
            params[block] |= entries
    table = {"task": "table", "file": "data/teacher_240.csv", "target": "y", "kind": "regression"}
    params["studies"]["table"] = {"data": table}
    params["variants"]["trees"] = {"study": "table", "model": "trees"}
    params["variants"]["table_mlp"] = {"study": "table", "model": "table_mlp", "training": {"steps": 2}}
    params["studies"]["series"] = {"data": {"task": "series", "file": table["file"], "target": "y", "history": 4}}
    params["variants"]["series_linear"] = {"study": "series", "model": "linear"}

    for study in params["studies"].values():
        study["replicates"] = 2
        shrink(study.get("data", {}), TINY_DATA)
    for entry in [*params["studies"].values(), *params["variants"].values()]:
        shrink(entry.get("training", {}), TINY_BUDGET)
        shrink(entry.get("options", {}), TINY_BUDGET)
        for kind in entry.keys() & {"sweep", "tune"}:
            entry[kind] = {key: values[:2] for key, values in entry[kind].items()}

    used = {each["data"]["task"] for each in params["studies"].values() if "data" in each}
    used |= {each.get("model") for each in params["variants"].values()}
    if unused := (TASKS.keys() | MODELS.keys()) - used:
        sys.exit(f"the smoke run does not cover: {', '.join(sorted(unused))}")
    return params


def main() -> None:
    params = tiny_params()
    environment = {name: value for name, value in os.environ.items() if name != "MLFLOW_TRACKING_URI"}
    environment["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), environment["PATH"]])
    with tempfile.TemporaryDirectory() as scratch:
        project = Path(scratch, "smoke é")

        def call(*command: str) -> None:
            subprocess.run([sys.executable, "-m", *command], cwd=project, env=environment, check=True)

        project.mkdir()
        call("nofluke", "init", ".", "--from", "positional_published")
        for source in [*ROOT.glob("examples/*/*.py"), *ROOT.glob("examples/*/*.npz")]:
            shutil.copy(source, project)
        (project / "params.yaml").write_text(to_yaml(params), encoding="utf-8")
        call("nofluke", "run")
        call("dvc", "status", "--quiet")
        call("dvc", "repro", "--force", "track@table")  # and the same stages, as DVC itself calls them

        for name, variant in params["variants"].items():
            if "sweep" not in variant:
                metrics = json.loads((project / "metrics" / variant["study"] / f"{name}.json").read_bytes())
                if metrics["diverged"] or not math.isfinite(next(iter(metrics.values()))):
                    sys.exit(f"{name} gave no finite score: {metrics}")
    print(f"smoke: {len(params['variants'])} passed, 0 failed")


if __name__ == "__main__":
    main()
