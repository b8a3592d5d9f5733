"""Only what a change affects runs again, and the outcome is that of a run from scratch."""

import json
import random
import shutil
import sys
from contextlib import chdir
from pathlib import Path

import pytest
from projects import ROOT, Project, stages

from nofluke.project.stamps import stamps_of


def test_plain_dvc_repro_reruns_exactly_what_changed(project):
    def repro():
        return stages(project.dvc("repro"))

    before = project.results()
    project.replace("params.yaml", "studies:", "# a comment\nstudies:")
    (project / "README.md").write_text("words")
    assert "Running stage" not in project.dvc("repro")

    project.set("variants.scaled.training.lr", 0.5)
    assert repro() == {"train@scaled", "evaluate@digits"}
    assert project.results() != before

    project.set("variants.scaled.training", None)
    project.replace("algebra.py", "np.ones", "2 * np.ones")  # which only ridge.py imports
    output = project.dvc("repro")
    assert stages(output) == {"evaluate@digits", "train@ridge", "evaluate@line"}
    assert "Restored 'train@scaled' from replicates" in output
    assert "up to date" in project.dvc("status")
    assert {
        path for path, content in project.results().items() if content != before[path] and "digits" in path
    } == set()


def test_nofluke_run_reruns_exactly_what_changed(project):
    def run():
        return stages(project.nofluke("run"))

    before = project.results()
    assert "Running stage" not in project.nofluke("run")

    project.set("studies.digits.seed", 1)
    project.set("studies.line.metrics.accuracy.tolerance", 0.05)
    project.set("studies.line.compare", {"reference": "nearest", "margin": 0.5})
    assert run() == {"data@digits", "train@scaled", "evaluate@digits", "evaluate@line"}
    assert project.results()["metrics/line/ridge.json"] != before["metrics/line/ridge.json"]

    project.set("variants.added", {"study": "line", "like": "ridge", "options": {"penalty": 5.0}})
    project.set(
        "variants.swept",
        {"study": "digits", "like": "scaled", "sweep": {"data.train_rows": [20, 40], "lr": [0.1, 1.0]}},
    )
    assert run() == {"train@added", "evaluate@line", "train@swept", "evaluate@digits"}
    assert (project / "results/digits/plots/sweep_swept.png").is_file()

    project.call("git", "checkout", "params.yaml")
    assert run() == {"evaluate@line", "evaluate@digits"}
    assert project.results() == before
    assert project.call("git", "status", "--porcelain") == ""
    assert not (project / "runs/line/added").exists()
    assert "up to date" in project.dvc("status")


def test_a_removed_study_leaves_no_trace(project):
    project.set("studies.digits", None)
    project.set("variants.scaled", None)
    (project / "runs/mine/first").mkdir(parents=True)
    (project / "runs/mine/first/about.json").write_text("{}")
    assert stages(project.dvc("repro")) == set()
    assert (project / "runs/mine/first/about.json").is_file()
    assert [path for path in project.path.glob("[!.]*/**/*digits*") if "mlflow_store" not in path.parts] == []
    assert "digits" not in (project / "dvc.lock").read_text()


def test_editing_nofluke_itself(project):
    shutil.copytree(ROOT / "src", project / "src", ignore=shutil.ignore_patterns("__pycache__"))
    project.replace("src/nofluke/report/drawing.py", "#0072B2", "#0072B3")
    project.replace("src/nofluke/studies/last_digit/sigmoid_layer.py", "std=length**-0.5", "std=3")
    project.replace("src/nofluke/studies/positional/task.py", "tolerance: float = 0.1", "tolerance: float = 0.2")
    output = project.nofluke("run")
    assert stages(output, "train", "report") == {"train@scaled", "report@digits", "report@line"}
    assert "scaled against its committed scores" in output


def test_a_fresh_clone_or_a_download_rebuilds_the_same_bytes_on_any_number_of_workers(finished, tmp_path):
    download = finished.clone(tmp_path / "download")
    shutil.rmtree(download / ".git")
    output = download.nofluke("run", "--workers", "1")
    assert stages(output, "train") == {"train@ridge", "train@nearest", "train@scaled"}
    assert download.results() == finished.results()
    assert (download / "dvc.lock").read_bytes() == (finished / "dvc.lock").read_bytes()
    assert "up to date" in download.dvc("status")


def test_an_edit_that_changes_no_plan_leaves_a_clone_clean(project, tmp_path):
    (project / "src").mkdir()
    (project / "src/notes.py").write_text("# first\n")
    project.set("variants.ridge.options.penalty", 0.2)
    project.nofluke("run")
    (project / "src/notes.py").write_text("# second\n")
    project.commit()
    clone = project.clone(tmp_path / "clone")
    clone.nofluke("run")
    assert clone.call("git", "status", "--porcelain") == ""


def test_bad_params_stop_a_run_before_anything_is_lost(project):
    before = project.results(["metrics", "results", "runs"])
    project.set("studies.line.data.train_rows", 70)
    project.set("variants.scaled.options.encoding", "binary")
    assert "'binary'" in project.nofluke("run", status=2)
    assert "'binary'" in project.dvc("repro", status=255)
    assert project.results(["metrics", "results", "runs"]) == before


def damage(path):
    if path.is_file():
        path.write_bytes(path.read_bytes()[:-20])


EDITS = [
    lambda project, rng: project.set("variants.ridge.options.penalty", rng.choice([0.1, 1.0, 3.0])),
    lambda project, rng: project.set("studies.line.replicates", rng.choice([3, 6, 7])),
    lambda project, rng: project.set("studies.line.data.train_rows", rng.choice([40, 60])),
    lambda project, rng: project.set("studies.digits.training.epochs", rng.choice([2, 3])),
    lambda project, rng: project.set("studies.line.compare.margin", rng.choice([0.05, 0.9])),
    lambda project, rng: project.set("variants.extra", rng.choice([None, {"study": "line", "like": "nearest"}])),
    lambda project, rng: project.replace("algebra.py", "np.ones", "2 * np.ones"),
    lambda project, rng: project.call("git", "checkout", "--", rng.choice(["params.yaml", "dvc.lock", "results", "."])),
    lambda project, rng: damage(rng.choice(sorted(project.path.glob("runs/*/*/*")))),
    lambda project, rng: damage(rng.choice(sorted(project.path.glob("data/generated/*/*")))),
    lambda project, rng: damage(
        project / rng.choice(["dvc.lock", "results/line/scores.csv", "metrics/line/ridge.json"])
    ),
    lambda project, rng: shutil.rmtree(
        project / rng.choice(["plan", "reports", ".dvc/cache", "metrics"]), ignore_errors=True
    ),
]


@pytest.mark.parametrize("seed", range(2))
def test_any_edits_end_as_a_run_from_scratch_does(project, tmp_path, seed):
    rng = random.Random(seed)
    edits = rng.sample(EDITS, len(EDITS))
    for start in range(0, len(edits), 4):
        for edit in edits[start : start + 4]:
            edit(project, rng)
        project.nofluke("run")
    sources = {path.name: path for path in project.path.glob("*.py")}
    scratch = Project.create(tmp_path / "scratch", project / "params.yaml", sources)
    scratch.nofluke("run")
    assert project.results() == scratch.results()


def test_a_study_finishes_before_the_next_one_trains(project):
    project.set("variants.ridge.options.penalty", 3.0)  # a work item for each replicate
    project.set("variants.scaled.training.lr", 0.5)  # one work item
    output = project.nofluke("run", "--workers", "1")
    assert output.index("Running stage 'evaluate@line'") < output.index("scaled: 4 replicates in")


def test_a_run_with_nothing_to_do_asks_no_library_until_any_file_is_touched(project):
    def asks_dvc():
        log = project.call(sys.executable, "-X", "importtime", "-m", "nofluke", "run", "line", cold=True)
        assert "ridge is best" in log
        return "dvc.repo" in log

    project.call("nofluke", "run", "line", cold=True)
    assert not asks_dvc()
    for name in ("algebra.py", "runs/line/ridge/about.json", "mlflow_store/mlflow.db", "dvc.lock", "numpy_like.py"):
        with chdir(project.path):
            stamps = json.loads(Path(".dvc/tmp/nofluke/stamps.json").read_bytes())["stamps"]
            before = stamps_of(map(Path, stamps))
            Path(name).touch()
            assert stamps_of(map(Path, stamps)) != before, name
    assert asks_dvc()
