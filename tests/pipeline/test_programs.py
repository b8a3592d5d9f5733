"""A project whose variants are `run` functions and commands."""

import json

import pytest
from projects import Project, stages

PARAMS = """\
studies:
  walk:
    replicates: 8
    metrics:
      distance: {higher_is_better: false}
      to_near: {steps_until: {distance: 2}}
    compare: {baselines: [still], margin: 0.05}
    claims: {long_wins: {variant: long, beats: short, required: true}}
variants:
  short: {study: walk, run: "walk.py:walk", options: {steps: 5}, required: true}
  long: {study: walk, like: short, options: {steps: 10}}
  still: {study: walk, like: short, options: {steps: 0}}
  script: {study: walk, command: [python, script.py, --seed, "{seed}", --steps, "{steps}"], options: {steps: 10}}
"""
SOURCES = {
    "moves.py": "import random\n\n\ndef moved(distance):\n    return distance * random.uniform(0.6, 0.9)\n",
    "walk.py": """\
import nofluke
from moves import moved


def walk(seed, steps):
    distance = 10.0
    for step in range(1, steps + 1):
        distance = moved(distance)
        nofluke.log(step, distance=distance)
    return {"distance": distance}
""",
    "script.py": """\
import json
import random
import sys

from moves import moved

random.seed(int(sys.argv[2]))
distance = 10.0
for step in range(int(sys.argv[4])):
    distance = moved(distance)
print(json.dumps({"distance": distance}))
""",
}


@pytest.fixture(scope="module")
def walked(tmp_path_factory):
    project = Project.create(tmp_path_factory.mktemp("programs") / "walk", PARAMS, SOURCES)
    project.nofluke("run")
    project.commit()
    return project


@pytest.fixture
def project(walked, tmp_path):
    return walked.copy(tmp_path / "copy")


def distances(project, variant):
    return [row["distance"] for row in project.table("results/walk/scores.csv") if row["variant"] == variant]


def test_a_function_and_a_script_reach_the_results_the_report_and_mlflow(walked):
    assert distances(walked, "script") == distances(walked, "long")
    assert (walked / "results/walk/plots/curve_distance.png").is_file()
    run = walked.runs("walk")["long"]
    assert (run.data.params["options.steps"], run.data.tags["verdict.short"]) == ("10", "better")
    assert len(walked.mlflow().get_metric_history(run.info.run_id, "distance_curve")) == 10
    assert "Passed" in walked.nofluke("check", "--base", "HEAD")


def test_the_fingerprint_has_the_compiler_but_not_pytorch(walked):
    code = json.loads((walked / "plan/train/long.json").read_bytes())["code"]
    assert "compiler/group.py" in code["package"]
    assert "torch" not in code["versions"]


def test_plain_dvc_gives_the_same_bytes_on_one_worker(walked, tmp_path):
    clone = walked.clone(tmp_path / "clone")
    clone.dvc("repro", "--force", env={"NOFLUKE_WORKERS": "1"})
    assert clone.results() == walked.results()


def test_an_edit_reruns_what_uses_it_and_the_gate_catches_a_regression(project):
    project.replace("script.py", "distance = 10.0", "distance = 20.0")
    assert stages(project.nofluke("run"), "train") == {"train@script"}
    assert "script is not shown to be no worse" in project.nofluke("check", "--base", "HEAD", status=1)
    project.set("studies.walk.compare.margin", 0.1)
    assert stages(project.nofluke("run"), "train") == set()
    project.replace("moves.py", "0.9", "0.8")
    assert len(stages(project.nofluke("run"), "train")) == 4


def test_there_is_no_model_to_predict_with(walked):
    assert "no model of it" in walked.nofluke("predict", "long", "params.yaml", status=2)


def test_a_file_that_a_script_reads_has_to_be_tracked_unless_the_run_made_it(project):
    reading = "import pathlib\nstart = pathlib.Path('start.txt')\nstart.exists() or start.write_text('10')\n"
    project.replace("script.py", "distance = 10.0", f"{reading}distance = float(start.read_text())")
    project.nofluke("run")
    assert distances(project, "script") == distances(project, "long")
    project.set("variants.script.options.steps", 9)
    assert "script reads start.txt" in project.nofluke("run", status=2)
