"""The CI gate."""

from projects import stages


def test_a_fresh_clone_is_checked_without_training(finished, tmp_path):
    clone = finished.clone(tmp_path / "clone")
    for path in [*clone.path.glob("*.*"), *clone.path.glob("[mr]e[ts]*/*/*.*")]:
        if path.is_file() and path.name[0] != ".":
            path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
    assert "Passed" in clone.nofluke("check")

    for name, old, new, cause in [
        ("params.yaml", "penalty: 0.1", "penalty: 0.2", "train@ridge have changed"),
        ("algebra.py", "np.ones", "np.zeros", "train@ridge have changed"),
        ("params.yaml", "margin: 0.05", "margin: 0.5", "evaluate@line have changed"),
        ("metrics/line/ridge.json", '"mse": 0.', '"mse": 0.0', "metrics/line is missing or was edited"),
        ("results/line/verdicts.csv", "worse", "better", "verdicts.csv is missing or was edited"),
    ]:
        clone.replace(name, old, new)
        assert cause in clone.nofluke("check", status=3)
        clone.call("git", "checkout", name)
    assert not (clone / "runs").exists()


def test_an_upgraded_library_makes_results_stale(project, tmp_path):
    (tmp_path / "numpy-99.0.dist-info").mkdir()
    (tmp_path / "numpy-99.0.dist-info/METADATA").write_text("Name: numpy\nVersion: 99.0\n")
    upgraded = {"PYTHONPATH": str(tmp_path)}
    assert "library versions" in project.nofluke("check", status=3, env=upgraded)
    assert stages(project.nofluke("run", "digits", env=upgraded), "train") == {"train@scaled"}


def test_requirements(project):
    project.set("studies.line.claims.wishful", {"variant": "nearest", "beats": "ridge", "required": True})
    project.set("variants.ridge.options.penalty", 0.2)
    project.set("variants.idle", {"study": "line", "like": "ridge", "options": {"penalty": 1e6}, "required": True})
    project.nofluke("run", "line")
    output = project.nofluke("check", status=1)
    assert "the required claim wishful (nearest beats ridge on mse) is refuted" in output
    assert "does not clearly beat guessing" in output


def test_against_a_base(project):
    def check(require, status, *more):
        return project.nofluke("check", "--base", "HEAD", "--require", require, *more, status=status)

    def run_with(key, value):
        project.set(key, value)
        return project.nofluke("run", "line")

    project.replace("ridge.py", "x.T @ y)", "x.T @ y) * 1")
    assert stages(project.nofluke("run", "line"), "train") == {"train@ridge"}
    assert "No variant's scores have changed" in check("no_worse", 0)
    assert "no revision" in project.nofluke("check", "--base", "nowhere", status=2)

    run_with("variants.ridge.options.penalty", 0.101)
    assert "equivalent" in check("no_worse", 0)
    assert "not shown to be better" in check("better", 1)

    project.replace("ridge.py", "x.T @ y) * 1", "x.T @ y) + 0.02 * (seed % 3 == 0)")
    project.nofluke("run", "line")
    assert "inconclusive" in check("no_worse", 4)

    project.call("git", "checkout", "ridge.py", "params.yaml")
    assert "nearest against its committed scores: better" in run_with("variants.nearest.model", "ridge.py:fit_predict")
    check("better", 0, "--markdown", "summary.md")
    assert "| nearest | HEAD | mse |" in (project / "summary.md").read_text(encoding="utf-8")

    run_with("studies.line.seed", 1)
    assert "the data differs" in check("no_worse", 2)


def test_what_has_gone_since_the_base_is_named_and_fails_the_gate_if_it_was_required(project):
    claims = {
        name: {"variant": "ridge", "beats": "nearest", "required": name != "idle"}
        for name in ("idle", "kept", "eased", "moved")
    }
    project.set("studies.line.claims", claims)
    project.nofluke("run", "line")
    project.commit()

    for key in ("studies.line.claims.idle", "variants.scaled", "studies.digits"):
        project.set(key, None)
    project.nofluke("run")
    output = project.nofluke("check", "--base", "HEAD")
    assert "line: the claim idle has gone since HEAD." in output
    assert "digits: the variant scaled has gone since HEAD." in output

    project.set("studies.line.claims.eased.required", False)
    project.set("studies.line.claims.moved.beats", "constant")
    project.set("variants.ridge.required", False)
    project.nofluke("run")
    failures = [line for line in project.nofluke("check", "--base", "HEAD", status=1).splitlines() if "Failed" in line]
    gone = ["the `required` of variant ridge", "the `required` of claim eased", "the required claim moved"]
    assert failures == [f"Failed: line: {each} has gone since HEAD" for each in gone]
