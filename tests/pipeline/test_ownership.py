"""No file that nofluke did not write is deleted or overwritten."""

import shutil

import pytest
from projects import Project, stages

BEFOREHAND = [
    "reports/line/thesis.tex",
    "runs/line/ridge/checkpoint.pt",
    "metrics/line/ridge.json",
    "results/line/plots/loss.png",
    "results/line/scores.csv",
    "results/line/report.md",
    "data/generated/line/about.json",
    "plan/train/ridge.json",
]
ADDED_LATER = [
    "reports/line/figure.svg",
    "runs/line/ridge/notes/idea.txt",
    "metrics/line/last_year.json",
    "results/line/plots/confusion.png",
    "data/generated/line/x.npy",
]


def put(project, names):
    for name in names:
        (project / name).parent.mkdir(parents=True, exist_ok=True)
        (project / name).write_text("precious")


def assert_kept(project, names):
    assert [(project / name).read_text() for name in names] == ["precious"] * len(names)


@pytest.mark.parametrize(("command", "status"), [("nofluke run", 2), ("dvc repro", 255)])
def test_a_study_that_is_named_like_a_folder_of_the_users_is_refused_before_anything_runs(tmp_path, command, status):
    project = Project.create(tmp_path / "project")
    put(project, BEFOREHAND)
    output = project.call(*command.split(), status=status)
    assert [name for name in BEFOREHAND if name not in output] == []
    assert stages(output) == set()
    assert_kept(project, BEFOREHAND)


def test_files_that_are_added_later_outlive_reruns_restoring_and_pruning(project):
    put(project, ADDED_LATER)
    assert "data/generated/line/x.npy" in project.dvc("repro", status=255)  # for which the plan does not run
    assert "idea.txt" in project.dvc("repro", "--single-item", "train@ridge", status=255)
    for key in ("variants.ridge", "variants.nearest", "studies.line"):
        project.set(key, None)
    output = project.nofluke("run", status=2)
    assert [name for name in ADDED_LATER if name not in output] == []
    assert_kept(project, ADDED_LATER)


def test_a_file_that_appears_during_training_is_kept(project):
    project.replace(
        "nearest.py", "    return", "    open('runs/line/nearest/log.txt', 'w').write('precious')\n    return"
    )
    project.nofluke("run", "line")
    assert_kept(project, ["runs/line/nearest/log.txt"])


def test_our_own_files_are_known_in_a_copy_that_has_no_ledger(project):
    shutil.rmtree(project / ".dvc/tmp")
    project.set("studies.line.seed", 5)
    project.set("variants.nearest", None)
    assert stages(project.nofluke("run", "line"), "report") == {"report@line"}
    assert not (project / "metrics/line/nearest.json").exists()


def test_an_older_pipeline_file_is_made_safe(project):
    text = (project / "dvc.yaml").read_text()
    older = text.replace(": {persist: true}", "").replace(", persist: true", "")
    (project / "dvc.yaml").write_text(older)
    assert older != text
    assert stages(project.nofluke("run", "line")) == set()
    assert (project / "dvc.yaml").read_text() == text
