"""Searches in a project, under `dvc repro`."""

import json

from projects import SOURCES, Project

PARAMS = """\
studies:
  line:
    data: {task: "task.py:line", train_rows: 30, test_rows: 50}
    replicates: 8
    tune: {penalty: {log_uniform: [0.01, 1000]}}
    trials: 12
  own:
    replicates: 2
    metrics: {loss: {higher_is_better: false}}
    compare: {tune_metric: val_loss}
    tune: {k: {int_uniform: [1, 3]}}
variants:
  ridge: {study: line, model: "ridge.py:fit_predict"}
  by_rows: {study: line, like: ridge, sweep: {data.train_rows: [10, 100]}}
  function: {study: own, run: "own.py:train"}
  script: {study: own, command: [python, own.py, "{seed}", "{k}"]}
"""
FILES = {
    "task.py": """\
def line(rng, rows):
    x = rng.normal(size=(rows, 3))
    return x, x.sum(1) + rng.normal(size=rows)
""",
    "own.py": """\
import json
import sys


def train(seed, k=1):
    return {"loss": k + seed % 7, "val_loss": 1 + abs(k - 2)}


if __name__ == "__main__":
    print(json.dumps(train(*map(int, sys.argv[1:]))))
""",
}


def trials(project, study, variant):
    return json.loads((project / f"results/{study}/study.json").read_bytes())["variants"][variant]["tuning"]["trials"]


def test_a_search_reruns_exactly_and_more_trials_reuse_the_earlier_ones(tmp_path):
    project = Project.create(tmp_path / "search", PARAMS, SOURCES | FILES)
    project.dvc("repro")
    results, earlier = project.results(), trials(project, "line", "ridge")
    for variant in ("function", "script"):
        assert [each["setting"] for each in trials(project, "own", variant) if "chosen" in each] == [{"options.k": 2}]
    assert {"tuning_penalty.png", "search_budget.png", "chosen_by_rows_penalty.png"} < {
        file.name for file in (project / "results/line/plots").iterdir()
    }
    project.dvc("repro", "--force", env={"NOFLUKE_WORKERS": "1"})
    assert project.results() == results

    project.set("studies.line.trials", 16)
    output = " ".join(project.nofluke("run", "line").split())
    assert [each["setting"] for each in trials(project, "line", "ridge")[:12]] == [each["setting"] for each in earlier]
    assert "trained before" in output
    assert "Of 16 trials, ridge chose penalty=" in output
    project.call("python", "-c", "import nofluke; nofluke.load('ridge').predict([[1.0, 2.0, 3.0]])")
