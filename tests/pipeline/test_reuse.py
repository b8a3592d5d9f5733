"""No replicate is trained twice, and what is assembled from earlier ones is what a clean run gives."""

import os
import random
import signal
import sys

import pytest
from projects import Project, running, wait_for

PARAMS = """\
studies:
  s: {data: {task: teacher, train_rows: 30, test_rows: 30}, replicates: 8}
variants:
  a: {study: s, model: "a.py:fit_predict", options: {slope: 0.1}}
"""
# It counts its calls, and waits from a given one on for as long as a file says so.
COUNTED = """\
import os, time
from helper import SHIFT


def fit_predict(train, test_inputs, seed, slope=0.0):
    while os.path.exists(f"../hold_{os.path.getsize('../calls')}"):
        time.sleep(0.02)
    with open("../calls", "a") as calls:
        calls.write("x")
    return slope * test_inputs[:, 0] + SHIFT + seed % 10 / 100
"""
OUTPUTS = ("runs", "metrics", "results")


@pytest.fixture
def counted(tmp_path):
    (tmp_path / "calls").touch()
    return Project.create(tmp_path / "project", PARAMS, {"a.py": COUNTED, "helper.py": "SHIFT = 1\n"})


def trainings(project):
    """Since the last call."""
    count = len((project / "../calls").read_text())
    (project / "../calls").write_text("")
    return count


def entries(project):
    return sorted(project.path.glob(".dvc/tmp/nofluke/replicates/*.replicate"))


def assert_as_a_clean_run(project):
    sources = {path.name: path for path in project.path.glob("*.py")}
    clean = Project.create(project / "../clean", project / "params.yaml", sources)
    clean.nofluke("run")
    assert project.results(OUTPUTS) == clean.results(OUTPUTS)


def stop_after(project, count, signal_number, is_stored=True):
    """Start a run on one worker, and signal it once it has done that many trainings. It may end before."""
    stored = len(entries(project))
    (project / f"../hold_{count}").touch()
    heed_ctrl_c = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)  # noqa: E731
    with running(
        project.start("nofluke", "run", "--workers", "1", start_new_session=True, preexec_fn=heed_ctrl_c)
    ) as run:
        wait_for(lambda: run.poll() is not None or (project / "../calls").stat().st_size >= count)
        wait_for(lambda: run.poll() is not None or not is_stored or len(entries(project)) >= stored + count)
        if run.poll() is None:
            os.killpg(run.pid, signal_number)
        run.communicate()
    (project / f"../hold_{count}").unlink()


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
def test_a_stopped_run_goes_on_from_the_replicates_that_were_done(counted):
    stop_after(counted, 4, signal.SIGKILL)
    assert trainings(counted) == 4
    stop_after(counted, 3, signal.SIGINT)
    assert trainings(counted) == 3
    assert "8 replicates (7 trained before) in" in counted.nofluke("run")
    assert trainings(counted) == 1
    assert_as_a_clean_run(counted)


def test_more_replicates_or_settings_train_only_what_is_new(counted):
    counted.set("variants.net", {"study": "s", "model": "mlp", "training": {"steps": 9, "group": 3, "eval_every": 3}})
    counted.set("variants.swept", {"study": "s", "like": "a", "sweep": {"slope": [0.2], "data.train_rows": [10, 20]}})
    counted.nofluke("run")
    assert trainings(counted) == 8 + 16
    counted.set("studies.s.replicates", 10)
    assert "net: 10 replicates (8 trained before)" in counted.nofluke("run")
    assert trainings(counted) == 2 + 4
    counted.set("variants.swept.sweep.slope", [0.3, 0.2])
    counted.nofluke("run")
    assert trainings(counted) == 20
    assert_as_a_clean_run(counted)


def test_plain_dvc_trains_nothing_for_an_undone_edit_and_all_when_forced(counted):
    for old, new, expected in [("1", "1", 8), ("1", "2", 8), ("2", "1", 0)]:
        counted.replace("helper.py", old, new)
        counted.dvc("repro", "train@a")
        assert trainings(counted) == expected
    counted.dvc("repro", "--force", "--single-item", "train@a")
    assert trainings(counted) == 8


def test_a_mistake_in_the_last_variant_shows_at_once_and_costs_no_training(counted):
    (counted / "b.py").write_text("def fit_predict(train, test_inputs, seed):\n    return test_input[:, 0]\n")
    counted.set("variants.b", {"study": "s", "model": "b.py:fit_predict"})
    (counted / "../hold_1").touch()
    assert "test_input" in counted.nofluke("run", "--workers", "1", status=2)
    (counted / "../hold_1").unlink()
    counted.replace("b.py", "test_input[", "test_inputs[")
    counted.nofluke("run")
    assert trainings(counted) == 8


def test_plain_dvc_tries_networks_and_metrics_before_it_trains(counted):
    (counted / "b.py").write_text("from torch import nn\ndef net():\n    return nn.Linear(7, 1)\n")
    counted.set("variants.b", {"study": "s", "model": "b.py:net"})
    assert "shapes cannot be multiplied" in counted.dvc("repro", status=255)
    assert trainings(counted) == 0


def test_the_cache_keeps_to_its_limit_and_ignores_a_damaged_entry(counted):
    counted.nofluke("run")
    size = entries(counted)[0].stat().st_size
    entries(counted)[0].write_bytes(entries(counted)[0].read_bytes()[:-1] + b"!")
    trainings(counted)
    counted.set("studies.s.replicates", 9)
    counted.nofluke("run", env={"NOFLUKE_CACHE_GB": f"{3.5 * size / 1e9:.12f}"})
    assert (trainings(counted), len(entries(counted))) == (2, 3)
    assert_as_a_clean_run(counted)


def edit_in_the_same_second(project, rng):
    was = (project / "helper.py").stat()
    (project / "helper.py").write_text(f"SHIFT = {rng.choice([1, 2, 3])}\n")
    os.utime(project / "helper.py", ns=(was.st_atime_ns, was.st_mtime_ns))


EDITS = [
    edit_in_the_same_second,
    lambda project, rng: project.set("variants.a.options.slope", rng.choice([0.1, 0.2])),
    lambda project, rng: project.set("studies.s.replicates", rng.choice([5, 8, 11])),
    lambda project, rng: project.set("studies.s.seed", rng.choice([0, 1])),
    lambda project, rng: project.set("studies.s.data.train_rows", rng.choice([20, 30])),
    lambda project, rng: project.set("variants.b", rng.choice([None, {"study": "s", "like": "a", "init_seed": 1}])),
    lambda project, rng: project.set(
        "variants.c", {"study": "s", "like": "a", "sweep": {"slope": rng.sample([0.1, 0.2, 0.3], 2)}}
    ),
]
RUNS = [
    lambda project, rng: project.nofluke("run", "--workers", rng.choice("12")),
    lambda project, rng: stop_after(project, rng.randrange(1, 5), rng.choice([signal.SIGKILL, signal.SIGINT]), False),
    lambda project, rng: project.nofluke("run"),
]


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
@pytest.mark.parametrize("seed", range(2))
def test_any_edits_kills_and_runs_end_as_a_clean_run_does(counted, monkeypatch, seed):
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
    rng = random.Random(seed)
    for run in rng.sample(RUNS, len(RUNS)):
        for edit in rng.sample(EDITS, 3):
            edit(counted, rng)
        trainings(counted)
        run(counted, rng)
    for edit in rng.sample(EDITS, 2):
        edit(counted, rng)
    counted.nofluke("run")
    assert_as_a_clean_run(counted)
