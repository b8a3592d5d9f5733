"""A real Dask scheduler and workers, on loopback, in a folder of their own."""

import json
import os
import signal
from contextlib import ExitStack

import pytest
from projects import ROOT, Project, running, wait_for

from nofluke.data.seeds import Seeds

# The first worker to take a packet announces itself, and waits to be killed.
STALLING = """\
import os, time
from nearest import fit_predict as nearest


def fit_predict(train, test_inputs, seed):
    try:
        os.symlink(str(os.getpid()), os.environ["STALLED"])
        time.sleep(100)
    except FileExistsError:
        return nearest(train, test_inputs, seed)
"""
PROGRAMS = """\
studies:
  last: {replicates: 3, metrics: {mse: {}}}
variants:
  function: {study: last, run: "last.py:digits"}
  script: {study: last, command: [python, last.py, "{seed}"]}
  shell: {study: last, command: [./last.sh, "{seed}"]}
"""
PROGRAM_SOURCES = {
    "last.py": """\
import json, sys


def digits(seed):
    return {"mse": seed % 100}


if __name__ == "__main__":
    print(json.dumps(digits(int(sys.argv[1]))))
""",
    "last.sh": """#!/bin/sh\necho '{"mse":' $(($1 % 100)) '}'\n""",
}


@pytest.fixture
def cluster(tmp_path):
    elsewhere = Project(tmp_path / "cluster")
    elsewhere.path.mkdir()
    with ExitStack() as started:

        def start(*arguments, **environment):
            options = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
            started.enter_context(running(elsewhere.start("dask", *arguments, *options, env=environment, stdout=-3)))

        start("scheduler", "--port", "0", "--scheduler-file", "scheduler.json")
        text = wait_for(lambda: (elsewhere / "scheduler.json").is_file() and (elsewhere / "scheduler.json").read_text())
        address = json.loads(text)["address"]
        yield address, lambda **environment: start("worker", address, "--nthreads", "1", "--no-nanny", **environment)


@pytest.mark.skipif(os.name == "nt", reason="needs POSIX signals")
def test_a_cluster_gives_the_local_scores_though_a_worker_is_killed(finished, cluster, tmp_path):
    address, add_worker = cluster
    for _ in range(2):
        add_worker(STALLED=str(tmp_path / "stalled"))
    project = finished.clone(tmp_path / "clone")
    (project / "stalling.py").write_text(STALLING)
    project.set("variants.nearest.model", "stalling.py:fit_predict")
    with running(project.start("nofluke", "run", "--scheduler", address)) as run:
        wait_for(lambda: (tmp_path / "stalled").is_symlink() or run.poll() is not None)
        os.kill(int(str((tmp_path / "stalled").readlink())), signal.SIGKILL)
        output = run.communicate()[0]
    assert run.returncode == 0, output
    assert project.results(["metrics"]) == finished.results(["metrics"])
    assert "Running stage" not in project.nofluke("run")


def test_a_worker_with_other_versions_is_refused(project, cluster, tmp_path):
    address, add_worker = cluster
    (tmp_path / "numpy-99.0.dist-info").mkdir()
    (tmp_path / "numpy-99.0.dist-info/METADATA").write_text("Name: numpy\nVersion: 99.0\n")
    add_worker(PYTHONPATH=os.pathsep.join([str(tmp_path), str(ROOT / "src")]))
    project.set("variants.scaled.training.lr", 0.5)
    assert "differs from this machine in: numpy (99.0, not" in project.nofluke(
        "run", status=2, env={"NOFLUKE_SCHEDULER": address}
    )


@pytest.mark.skipif(os.name == "nt", reason="needs a script that runs by itself")
def test_run_functions_and_commands_give_the_local_scores_and_leave_nothing_behind(cluster, tmp_path):
    address, add_worker = cluster
    (tmp_path / "temporary").mkdir()
    add_worker(TMPDIR=str(tmp_path / "temporary"))
    project = Project.create(tmp_path / "programs", PROGRAMS, PROGRAM_SOURCES)
    (project / "last.sh").chmod(0o755)
    project.nofluke("run", "--scheduler", address)
    seeds = [Seeds(0, replicate).integer("weights") for replicate in range(3)]
    assert [float(row["mse"]) for row in project.table("results/last/scores.csv")] == [seed % 100 for seed in seeds] * 3
    assert list((tmp_path / "temporary").glob("nofluke-*")) == []


LATE_IMPORT = """\
from torch import nn


class Net(nn.Linear):
    def __init__(self, inputs, outputs):
        super().__init__(inputs, outputs)

    def forward(self, x):
        from layers import activation

        return activation(super().forward(x))
"""


def test_a_worker_that_outlives_an_edit_trains_the_new_code(cluster, tmp_path):
    address, add_worker = cluster
    add_worker()
    params = "studies: {s: {data: {task: teacher}, replicates: 2, training: {steps: 200}}}\n"
    params += "variants: {net: {study: s, model: 'model.py:Net'}}\n"
    sources = {"model.py": LATE_IMPORT, "layers.py": "def activation(x):\n    return x.relu()\n"}
    project = Project.create(tmp_path / "project", params, sources)
    project.nofluke("run", "--scheduler", address)
    project.replace("layers.py", "relu", "tanh")
    clean = Project.create(tmp_path / "clean", params, {name: project / name for name in sources})
    project.nofluke("run", "--scheduler", address)
    clean.nofluke("run")
    assert project.results(["runs"]) == clean.results(["runs"])
