"""Scratch projects, driven through the real commands."""

import csv
import json
import os
import re
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import psutil
from ruamel.yaml import YAML

from nofluke.config.params import to_yaml
from nofluke.project.create import create

ROOT = Path(__file__).parents[1]
BIN = Path(sys.executable).parent
WARM_COMMANDS = []  # their folder, where the system has them

# Only one of these models needs PyTorch, which keeps the pipeline's tests quick.
PARAMS = """\
studies:
  line:
    data: {task: teacher, train_rows: 60, test_rows: 100}
    replicates: 6
    metrics: {accuracy: {tolerance: 0.1}}
    compare: {reference: ridge, margin: 0.05}
  digits:
    data: {task: last_digit, train_rows: 100, test_rows: 100}
    replicates: 4
    training: {lr: 0.2, epochs: 3}
variants:
  ridge: {study: line, model: "ridge.py:fit_predict", options: {penalty: 0.1}, required: true}
  nearest: {study: line, model: "nearest.py:fit_predict"}
  scaled: {study: digits, model: sigmoid_layer, options: {encoding: scaled}}
"""
SOURCES = {
    "algebra.py": "import numpy as np\n\n\ndef with_ones(x):\n    return np.c_[x, np.ones(len(x))]\n",
    "ridge.py": """\
import numpy as np
from algebra import with_ones


def fit_predict(train, test_inputs, seed, penalty=0.0):
    x, y = with_ones(train[0]), train[1]
    return with_ones(test_inputs) @ np.linalg.solve(x.T @ x + penalty * np.eye(x.shape[1]), x.T @ y)
""",
    "nearest.py": """\
def fit_predict(train, test_inputs, seed):
    return train[1][((test_inputs[:, None] - train[0]) ** 2).sum(-1).argmin(1)]
""",
}


class Project:
    def __init__(self, path):
        self.path = Path(path)

    @classmethod
    def create(cls, path, params=PARAMS, sources=SOURCES):
        create(Path(path), "line", {"params.yaml": params, **sources})
        return cls(path)

    def copy(self, path):
        return Project(shutil.copytree(self.path, path))

    def clone(self, path, *options):
        self.call("git", "clone", "--quiet", *options, ".", path)
        return Project(path)

    def __truediv__(self, name):
        return self.path / name

    def start(self, *command, env=None, first_on_path=(), **options):
        identity = {f"GIT_{who}_{what}": "test" for who in ("AUTHOR", "COMMITTER") for what in ("NAME", "EMAIL")}
        path = os.pathsep.join([*first_on_path, str(BIN), os.environ["PATH"]])
        environment = os.environ | identity | {"PATH": path} | (env or {})
        streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "encoding": "utf-8"}
        return subprocess.Popen(list(map(str, command)), cwd=self.path, env=environment, **streams | options)

    def call(self, *command, status=0, cold=False, env=None, **options):
        """The command's output, once it has exited as expected and without a traceback.

        nofluke's and DVC's commands start with their libraries loaded, unless the test is about how they start.
        """
        warm = [] if cold or options else WARM_COMMANDS
        process = self.start(*command, env=env, first_on_path=warm, **options)
        output = process.communicate(timeout=400)[0]
        assert process.returncode == status, output
        assert "Traceback" not in output, output
        return output

    def nofluke(self, *arguments, **options):
        return self.call("nofluke", *arguments, **options)

    def dvc(self, *arguments, **options):
        return self.call("dvc", *arguments, **options)

    def commit(self):
        self.call("git", "add", "--all")
        self.call("git", "commit", "--quiet", "--message", "results")

    def params(self):
        return YAML().load(self / "params.yaml")

    def python_path(self, folder):
        return os.pathsep.join(filter(None, [str(folder), os.environ.get("PYTHONPATH")]))

    def set(self, key, value):
        """Set a dotted key of params.yaml, or with None remove it."""
        params = block = self.params()
        *parents, last = key.split(".")
        for parent in parents:
            block = block.setdefault(parent, {})
        if value is None:
            block.pop(last, None)
        else:
            block[last] = value
        (self / "params.yaml").write_text(to_yaml(params), encoding="utf-8")

    def replace(self, name, old, new):
        text = (self / name).read_text(encoding="utf-8")
        assert old in text
        (self / name).write_text(text.replace(old, new), encoding="utf-8")

    def metrics(self, study, variant):
        def refuse(constant):
            raise AssertionError(f"{constant} is not JSON")

        return json.loads((self / f"metrics/{study}/{variant}.json").read_bytes(), parse_constant=refuse)

    def table(self, name):
        return list(csv.DictReader((self / name).read_text(encoding="utf-8").splitlines()))

    def results(self, folders=("metrics", "results")):
        files = [file for folder in folders for file in (self / folder).rglob("*") if file.is_file()]
        return {file.relative_to(self.path).as_posix(): file.read_bytes() for file in files}

    def mlflow(self):
        from mlflow import MlflowClient

        return MlflowClient(f"sqlite:///{self / 'mlflow_store/mlflow.db'}")

    def runs(self, study):
        client = self.mlflow()
        found = client.search_runs([client.get_experiment_by_name(study).experiment_id])
        named = {run.info.run_name: run for run in found}
        assert len(named) == len(found)
        return named


def stages(output, *kinds):
    """The stages that really ran, of the given kinds or else of those that cost something."""
    found = set(re.findall(r"Running stage '(.+?)'", output)) - set(re.findall(r"Restored '(.+?)'", output))
    return {name for name in found if name.partition("@")[0] in (kinds or ("data", "train", "evaluate"))}


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (met := condition()):
        assert time.monotonic() < deadline, "waited too long"
        time.sleep(0.05)
    return met


@contextmanager
def running(process):
    """End a process that a test started, and its children, whatever happens."""
    try:
        yield process
    finally:
        if process.poll() is None:
            for each in [*psutil.Process(process.pid).children(recursive=True), process]:
                each.kill()
        process.wait()
