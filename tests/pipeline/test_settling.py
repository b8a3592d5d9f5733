"""A project whose study adds replicates until its verdicts are settled."""

import shutil

import numpy as np
import pytest
from projects import SOURCES, Project, stages

import nofluke

PARAMS = """\
studies:
  line:
    data: {task: teacher, train_rows: 60, test_rows: 100}
    replicates: 6
    max_replicates: 48
  walk:
    replicates: 4
    metrics: {score: {higher_is_better: true}}
    suite: {easy: {options: {size: 50}}, hard: {options: {size: 1.2}}}
variants:
  ridge: {study: line, model: "ridge.py:fit_predict", options: {penalty: 0.3}}
  close: {study: line, like: ridge, options: {penalty: 1.0}}
  far: {study: line, like: ridge, options: {penalty: 1000.0}}
  still: {study: walk, run: "walk.py:walk", options: {sign: 0}}
  ahead: {study: walk, like: still, options: {sign: 1}}
"""
WALK = """\
import numpy as np
import nofluke


def walk(seed, size, sign):
    nofluke.log(0, position=sign)
    return {"score": size * sign + np.random.default_rng([seed, sign]).normal()}
"""


def create(path):
    return Project.create(path, PARAMS, SOURCES | {"walk.py": WALK})


@pytest.fixture(scope="module")
def settled(tmp_path_factory):
    project = create(tmp_path_factory.mktemp("settled") / "project")
    project.nofluke("run")
    project.commit()
    return project


def counts(project):
    return {name: project.metrics("line", name)["replicates"] for name in ("ridge", "close", "far")}


def test_open_comparisons_grow_and_everything_reads_them(settled):
    used = counts(settled)
    assert used["far"] == 6 < used["close"] == used["ridge"]
    assert [row["verdict"] for row in settled.table("results/line/verdicts.csv")[:2]] == ["worse", "worse"]
    assert len([row for row in settled.table("results/line/scores.csv") if row["variant"] == "close"]) == used["close"]
    assert {name: int(settled.runs("line")[name].data.params["replicates"]) for name in used} == used
    assert settled.runs("line")["close"].data.metrics["train_seconds"] >= 0
    last = nofluke.load("close", used["close"] - 1, settled.path)
    assert last.predict(np.ones((2, 6))).shape[0] == 2
    assert "Passed" in settled.nofluke("check")
    assert "up to date" in settled.dvc("status")


def test_plain_dvc_repro_gives_the_same_files_at_its_first_go(settled, tmp_path):
    project = create(tmp_path / "plain")
    project.dvc("repro")
    assert project.results() == settled.results()
    assert "Passed" in project.nofluke("check")
    assert "core-seconds," not in project.dvc("repro")
    assert project.results() == settled.results()
    assert "up to date" in project.dvc("status")


def test_the_gate_pairs_what_both_revisions_have_and_the_setting_can_go(settled, tmp_path):
    project = settled.copy(tmp_path / "copy")
    project.set("variants.close.options.penalty", 500.0)
    project.set("studies.walk.max_replicates", 64)
    assert stages(project.nofluke("run"), "train") == {"train@close"}
    assert counts(project) == {"ridge": 6, "close": 6, "far": 6}
    assert "close is not shown to be no worse" in project.nofluke("check", "--base", "HEAD", status=1)
    curves = nofluke.load_curves("walk", project.path).groupby("task").size()
    assert curves["easy"] == 2 * 4 < curves["hard"]

    shutil.rmtree(project / "runs/_looks")
    with pytest.raises(nofluke.UserError, match="`nofluke run walk` adds them"):
        nofluke.load_curves("walk", project.path)
    project.set("variants.close.options.penalty", 1.0)
    project.set("studies.walk.max_replicates", None)
    assert "core-seconds," not in project.nofluke("run")
    assert project.results() == settled.results()
