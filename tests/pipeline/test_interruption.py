"""Signals, dying workers, a full disk, and edits in mid-run."""

import os
import signal
import sys
from functools import partial

import psutil
import pytest
from projects import running, stages, wait_for

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")

# It holds its worker for as long as a file is there, so that a test can act in mid-training.
SLOW = """\
import os, pathlib, time
from nearest import fit_predict as nearest


def fit_predict(train, test_inputs, seed):
    pathlib.Path(f"worker_{os.getpid()}").touch()
    while os.path.exists("hold"):
        time.sleep(0.05)
    return nearest(train, test_inputs, seed)
"""


def start_held(project, *command):
    (project / "slow.py").write_text(SLOW)
    (project / "hold").touch()
    project.set("variants.scaled.training.lr", 0.5)
    project.set("variants.slow", {"study": "digits", "model": "slow.py:fit_predict"})
    heed_ctrl_c = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)  # a shell's background jobs ignore it
    return running(
        project.start(*command, env={"NOFLUKE_WORKERS": "2"}, start_new_session=True, preexec_fn=heed_ctrl_c)
    )


def held_worker(project):
    return int(wait_for(lambda: next(project.path.glob("worker_*"), None)).name.removeprefix("worker_"))


def assert_all_end(processes):
    def alive(process):
        try:
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    assert wait_for(lambda: not any(map(alive, processes)), 20)


@pytest.fixture(scope="module")
def undisturbed(finished, tmp_path_factory):
    project = finished.copy(tmp_path_factory.mktemp("undisturbed") / "project")
    with start_held(project, "nofluke", "run") as run:
        (project / "hold").unlink()
        run.communicate()
    assert run.returncode == 0
    return project.results(), (project / "dvc.lock").read_text()


@pytest.mark.parametrize(
    ("command", "stop"),
    [
        ("nofluke run", lambda run: os.killpg(run.pid, signal.SIGINT)),
        ("nofluke run", lambda run: run.kill()),
        ("dvc repro", lambda run: run.kill()),
    ],
    ids=["Ctrl-C", "kill", "kill DVC"],
)
def test_an_interrupted_run_resumes_to_the_same_bytes(project, undisturbed, command, stop):
    cached = len(list(project.path.glob(".dvc/cache/runs/*/*/[!.]*")))
    with start_held(project, *command.split()) as run:
        held_worker(project)
        if command == "nofluke run":  # which trains `scaled` beside the held variant, and not before it
            wait_for(lambda: len(list(project.path.glob(".dvc/cache/runs/*/*/[!.]*"))) > cached)
        started = psutil.Process(run.pid).children(recursive=True)
        stop(run)
        assert_all_end(started)
        assert "Traceback" not in run.communicate()[0]
    assert not (project / "runs/digits/slow").exists()
    (project / "hold").unlink()
    assert stages(project.nofluke("run"), "train") == {"train@slow"}
    assert (project.results(), (project / "dvc.lock").read_text()) == undisturbed


def test_a_second_run_is_refused_and_a_killed_worker_is_explained(project):
    with start_held(project, "nofluke", "run") as run:
        worker = held_worker(project)
        assert "another run is working" in project.nofluke("run", status=2)
        os.kill(worker, signal.SIGKILL)
        output = run.communicate()[0]
    assert (run.returncode, "a worker died or ran out of memory" in output, "Traceback" in output) == (2, True, False)
    assert not (project / "runs/digits/slow").exists()


@pytest.mark.parametrize("edited", ["nearest.py", "data/generated/digits/replicate_3.safetensors"])
def test_an_edit_during_training_is_not_cached(project, edited):
    with start_held(project, "nofluke", "run") as run:
        held_worker(project)
        with (project / edited).open("ab") as file:
            file.write(b"\n")
        (project / "hold").unlink()
        output = run.communicate()[0]
    assert run.returncode == 2, output
    assert "changed" in output.splitlines()[-1]
    assert not (project / "runs/digits/slow").exists()


def test_a_write_that_fails_leaves_nothing_half_written(project):
    import resource

    def little_room():
        resource.setrlimit(resource.RLIMIT_FSIZE, (2**21, 2**21))

    folders = ("metrics", "results", "data/generated")
    before = project.results(folders)
    project.set("studies.digits.data.test_rows", 50_000)
    assert "no room left" in project.nofluke("run", status=2, preexec_fn=little_room)
    assert project.results(folders) == before
