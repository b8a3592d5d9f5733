"""DVC's own workflows."""

import json

from projects import stages, wait_for


def test_views_are_readable(project):
    assert '["train@ridge"]' in project.dvc("dag", "--mermaid")
    assert "random_guess.json" in project.dvc("metrics", "show")
    project.set("variants.ridge.options.penalty", 3.0)
    project.nofluke("run", "line")
    assert project.dvc("params", "diff").split()[-3:] == ["variants.ridge.options.penalty", "0.1", "3.0"]
    assert list(json.loads(project.dvc("metrics", "diff", "--json"))) == ["metrics/line/ridge.json"]
    project.dvc("plots", "diff")
    assert "replicates.png" in (project / "dvc_plots/index.html").read_text(encoding="utf-8")


def test_experiments_use_their_own_params_and_source_and_reach_mlflow(finished, tmp_path):
    project = finished.copy(tmp_path / "plain path")  # DVC cannot run an experiment apart from a path with an accent
    was = project.metrics("line", "ridge")["mse"]
    project.replace("nearest.py", "argmin", "argmax")
    project.dvc("exp", "run", "--queue", "--name", "queued", "-S", "variants.ridge.options.penalty=9.0", "track@line")
    project.call("git", "checkout", "nearest.py")
    project.dvc("exp", "run", "--temp", "--name", "apart", "-S", "variants.ridge.options.penalty=1e-05", "track@line")
    project.dvc("queue", "start")
    try:
        assert wait_for(lambda: "nearest (code or data changed)" in project.runs("line"))
        wait_for(lambda: "Success" in project.dvc("queue", "status"))
    finally:
        project.dvc("queue", "stop", "--kill")

    runs = project.runs("line")
    assert [runs[name].data.tags["status"] for name in ("ridge", "ridge (penalty=1e-05)")] == ["current", "experiment"]
    assert runs["ridge (penalty=9.0)"].data.tags["dvc.experiment"] == "queued"
    assert project.metrics("line", "ridge")["mse"] == was
    assert "[apart]" in project.dvc("exp", "show", "--md", "--only-changed")
    project.dvc("exp", "apply", "queued")
    assert project.metrics("line", "ridge")["mse"] == runs["ridge (penalty=9.0)"].data.metrics["mse"] != was
    assert stages(project.nofluke("run"), "train") == set()


def test_after_push_and_pull_a_crlf_clone_has_nothing_to_train(project, tmp_path):
    project.dvc("remote", "add", "--default", "store", tmp_path / "remote")
    project.dvc("push")
    project.commit()
    clone = project.clone(tmp_path / "clone", "--config", "core.autocrlf=true")
    (clone / "ridge.py").write_bytes((clone / "ridge.py").read_bytes().replace(b"\n", b"\r\n"))
    clone.dvc("pull")
    assert stages(clone.nofluke("run")) == set()
    assert set(clone.runs("line")) == {"ridge", "nearest", "random_guess", "constant"}


def test_a_stage_that_people_add_is_run_too(project):
    with (project / "dvc.yaml").open("a") as pipeline:
        pipeline.write(
            "  mine:\n    cmd: git hash-object results/line/scores.csv\n    deps: [results/line/scores.csv]\n"
        )
    assert stages(project.nofluke("run"), "mine") == {"mine"}


def test_a_stage_of_the_users_may_be_named_like_the_plan_and_a_kill_may_empty_dvcs_locks(project):
    with (project / "dvc.yaml").open("a") as pipeline:
        pipeline.write("  plant_summary:\n    cmd: git --version\n    deps: [params.yaml]\n")
    (project / ".dvc/tmp/rwlock").write_text("")
    project.set("variants.ridge.options.penalty", 0.2)
    project.nofluke("run")
    assert "Passed" in project.nofluke("check")
