"""Users' own code in the pipeline: how it fails, and how it is reported."""

import re
import shutil
import sys

import numpy as np
import pytest
from projects import stages

FLAKY = """\
import numpy as np
from ridge import fit_predict as ridge


def fit_predict(train, test_inputs, seed, every=1):
    return ridge(train, test_inputs, seed) * (np.nan if seed % every == 0 else 1)
"""
NORMED = """\
from torch import nn


def normed(inputs):
    return nn.Sequential(nn.Linear(inputs, 4), nn.BatchNorm1d(4), nn.Linear(4, 1))
"""


def test_an_exception_shows_the_users_own_line(project):
    project.replace("algebra.py", "len(x)", "len(x) // 0")
    output = project.nofluke("run", status=2)
    assert 'algebra.py", line 5, in with_ones' in output
    assert "ZeroDivisionError" in output
    assert "site-packages" not in output


def test_imports_that_could_go_stale_or_be_mixed_up(project):
    for folder in ("lib", "other"):
        (project / folder).mkdir()
        (project / f"{folder}/extra.py").write_text("BY = 0\n")
    project.replace("nearest.py", "    return", "    import sys; sys.path.insert(0, 'lib'); import extra\n    return")
    assert "nearest reads lib/extra.py" in project.nofluke("run", "line", status=2)
    project.set("variants.nearest.files", ["lib"])
    project.nofluke("run", "line")
    (project / "lib/extra.py").write_text("BY = 1\n")
    assert "train@nearest have changed. Run `nofluke run line` and commit." in project.nofluke("check", status=3)
    assert "changed after nearest was trained" in project.nofluke("predict", "nearest", "params.yaml", status=2)

    for folder in ("lib", "other"):
        (project / f"{folder}/model.py").write_text("import extra\nfrom ridge import fit_predict\n")
        project.set(f"variants.{folder}", {"study": "line", "model": f"{folder}/model.py:fit_predict"})
    assert "`import extra` could mean" in project.nofluke("run", status=2)


def test_divergence_is_counted_and_never_dropped(project):
    (project / "flaky.py").write_text(FLAKY)
    project.set("variants.flaky", {"study": "line", "model": "flaky.py:fit_predict", "options": {"every": 3}})
    project.set("variants.hopeless", {"study": "line", "model": "flaky.py:fit_predict"})
    output = project.nofluke("run", "line")
    rows = project.table("results/line/scores.csv")
    flaky, hopeless, guess = (
        np.array([float(row["mse"]) for row in rows if row["variant"] == name])
        for name in ("flaky", "hopeless", "random_guess")
    )
    diverged = project.metrics("line", "flaky")["diverged"]
    assert 0 < diverged == (flaky >= guess).sum() < 6
    assert f"flaky diverged in {diverged} of 6 replicates" in output
    assert "hopeless diverged in every replicate" in output
    assert (hopeless == guess).all()
    assert project.metrics("line", "hopeless")["diverged"] == 6


def test_tuning_and_batch_norm_with_any_number_of_workers(project, tmp_path):
    (project / "normed.py").write_text(NORMED)
    project.set("studies.line.tune", {"lr": [1e-6, 1e-5, 0.03]})
    project.set(
        "variants.normed", {"study": "line", "model": "normed.py:normed", "training": {"epochs": 10, "batch_size": 12}}
    )
    alone = project.copy(tmp_path / "alone")
    output = project.nofluke("run", "line", "--workers", "2")
    assert re.search(r"normed: .* core-seconds, compiled\n", output)
    assert "core-seconds, plain loop: it is trained by its own library or code\n" in output
    assert "normed did best at the edge of its grid (lr=0.03)" in output
    assert "Tuning budgets differ, in trials: ridge 1, nearest 1, normed 3." in output
    assert (project / "results/line/plots/tuning_lr.png").is_file()
    alone.nofluke("run", "line", "--workers", "1")
    assert alone.results(["metrics", "results", "runs"]) == project.results(["metrics", "results", "runs"])


def test_a_new_import_or_a_named_file_is_watched_by_plain_dvc(project):
    (project / "parts").mkdir()
    (project / "parts/shift.py").write_text("BY = 0.0\n")
    (project / "scale.txt").write_text("1")
    project.replace(
        "nearest.py",
        "def fit_predict(train, test_inputs, seed",
        "from parts.shift import BY\n\n\ndef fit_predict(train, test_inputs, seed, scale",
    )
    project.set("variants.nearest.options.scale", "scale.txt")
    project.dvc("repro", "plan")
    project.dvc("repro", "plan")
    for name in ("parts/shift.py", "scale.txt"):
        before = (project / "plan/train/nearest.json").read_bytes()
        (project / name).write_text("BY = 0.5\n")
        assert stages(project.dvc("repro", "plan"), "plan") == {"plan"}
        assert (project / "plan/train/nearest.json").read_bytes() != before


@pytest.mark.skipif(not shutil.which("strace"), reason="needs strace")
def test_a_default_run_connects_nowhere_and_writes_only_at_home(finished, tmp_path):
    project, home = finished.clone(tmp_path / "clone"), tmp_path / "home"
    project.set("variants.net", {"study": "line", "model": "mlp", "training": {"steps": 2}})
    # Libraries hold their telemetry back when they see that they are under test.
    hidden = [
        f"--unset={name}"
        for name in ("CI", "PYTEST_CURRENT_TEST", "GITHUB_ACTIONS", "MLFLOW_DISABLE_TELEMETRY", "XDG_CACHE_HOME")
    ]
    trace = ["strace", "-f", "--seccomp-bpf", "-o", tmp_path / "trace", "-e", "trace=connect,sendto,sendmmsg"]
    project.call(
        "env", *hidden, f"HOME={home}", *trace, "sh", "-c", "nofluke run line && dvc repro -f -s track@line", cold=True
    )
    log = (tmp_path / "trace").read_text()
    assert "exited with 0" in log
    assert re.findall(r".*AF_INET.*", log) == []
    assert {path.relative_to(home).parts[0] for path in home.rglob("*") if path.is_file()} <= {".cache"}


LOAD_BOTH = """
import pickle, sys, numpy as np, nofluke
first, second = (nofluke.load("own", project=each) for each in sys.argv[1:])
print([each.predict(np.zeros((1, 6)))[0] for each in (first, second, first)])
pickle.dumps(first.model)
"""
CONSTANT = """
from algebra import VALUE


class Constant:
    def fit(self, inputs, targets):
        pass

    def predict(self, inputs):
        from algebra import VALUE as AGAIN

        return [(VALUE + AGAIN) / 2] * len(inputs)
"""


def test_two_projects_with_files_of_the_same_names_load_side_by_side(project, tmp_path):
    projects = [project, project.copy(tmp_path / "other")]
    for value, each in enumerate(projects):
        (each / "model.py").write_text(CONSTANT)
        each.replace("algebra.py", "def ", f"VALUE = {value}\n\n\ndef ")
        each.set("variants.own", {"study": "line", "model": "model.py:Constant"})
        each.nofluke("run", "line")
    output = project.call(sys.executable, "-c", LOAD_BOTH, *(each.path for each in projects))
    assert re.findall(r"\d\.\d", output) == ["0.0", "1.0", "0.0"]


LOAD_AGAIN = """
import pathlib, subprocess, numpy as np, nofluke
print(nofluke.load("own").predict(np.zeros((1, 6))))
pathlib.Path("algebra.py").write_text(pathlib.Path("algebra.py").read_text().replace("VALUE = 1", "VALUE = 2"))
subprocess.run(["nofluke", "run", "line"], check=True, capture_output=True)
print(nofluke.load("own").predict(np.zeros((1, 6))))
"""


def test_a_model_that_is_edited_and_trained_again_loads_anew_in_the_same_process(project):
    (project / "model.py").write_text(CONSTANT)
    project.replace("algebra.py", "def ", "VALUE = 1\n\n\ndef ")
    project.set("variants.own", {"study": "line", "model": "model.py:Constant"})
    project.nofluke("run", "line")
    assert project.call(sys.executable, "-c", LOAD_AGAIN).split() == ["[1.]", "[2.]"]


def test_a_letter_that_the_pipes_encoding_lacks_is_escaped(project):
    project.set("studies.line.question", "Which λ?")
    assert "Which \\u03bb?" in project.nofluke("run", "line", env={"PYTHONIOENCODING": "cp1252"}, encoding="cp1252")
