"""Whatever can change a number is in a stage's fingerprint, or else the stage stops and names it."""

import json
import os
import shutil
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pandas as pd
import pytest
from projects import ROOT, SOURCES, Project, stages
from sample_tables import shop

from nofluke.config.imports import PACKAGE, is_users
from nofluke.config.training import DataConfig
from nofluke.data.rows import TaskMetadata
from nofluke.data.task import sample_replicate
from nofluke.engine.plan.code import Code
from nofluke.errors import UserError
from nofluke.project.fingerprints.hashes import content_hash, syntax_hash
from nofluke.project.fingerprints.sources import INERT_FILES
from nofluke.project.observation import observed
from nofluke.project.storage.datasets import StoredDataset
from nofluke.studies.positional.task import Teacher

SOURCE = '''"""A module."""
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pandas


def scale(x):
    """Doubles."""
    return 2 * x  # and no more
'''


@pytest.mark.parametrize(
    ("old", "new", "matters"),
    [
        ("Doubles", "Makes twice as large", False),
        ("# and no more", "", False),
        ("import pandas", "import polars", False),
        ("2 * x", "(2*x)", False),
        ("2 * x", "2.0 * x", True),
        ("2 * x", "x * 2", True),
        ("(x)", "(x=None)", True),
        ("if TYPE_CHECKING", "if not TYPE_CHECKING", True),
    ],
)
def test_our_own_code_is_hashed_by_what_it_does(tmp_path, old, new, matters):
    (tmp_path / "was.py").write_text(SOURCE)
    (tmp_path / "now.py").write_text(SOURCE.replace(old, new))
    assert (syntax_hash(tmp_path / "was.py") != syntax_hash(tmp_path / "now.py")) == matters


def test_line_endings_count_only_in_binary_files(tmp_path):
    def hashed(content):
        (tmp_path / "table.dat").write_bytes(content)
        return content_hash(tmp_path / "table.dat")

    assert hashed(b"a,b\r\n1,2\r\n") == hashed(b"a,b\n1,2\n")
    assert hashed(b"\0\r\n") != hashed(b"\0\n")


def test_data_is_hashed_by_its_values(tmp_path):
    def digests(name, table):
        config = DataConfig(task="teacher", options={}, replicates=1, seed=0)
        StoredDataset.write(tmp_path / name, config, TaskMetadata(), [sample_replicate(Teacher(), 0, 0, 1)], table)
        return StoredDataset(tmp_path / name).about.digests

    table = shop()
    first = digests("first", table)
    table.attrs["written by"] = "another version"
    assert digests("same values", table.astype({"colour": object, "day": "datetime64[ms]"})) == first
    assert (tmp_path / "first/table.parquet").read_bytes() != (tmp_path / "same values/table.parquet").read_bytes()
    for name, value in {"size": 9.0, "colour": None, "day": pd.Timestamp("2020-01-01")}.items():
        assert digests(name, table.assign(**{name: table[name].where(table.index != 7, value)})) != first


TRACED_STAGES = """
import cProfile, json
from concurrent.futures import Future
from nofluke.config.params import read_params
from nofluke.project import isolation
from nofluke.project.stage import run_stage
from nofluke.project.stages import data, evaluate, plan, report, train
from nofluke.engine.workers import local


class Here(local.Workers):
    count = 1

    def submit(self, ticket, items):
        future = Future()
        try:
            future.set_result(isolation.train_watched(items))
        except Exception as error:
            future.set_exception(error)
        return future

    def close(self):
        pass


train.LocalWorkers = lambda count, work: Here()
data.apart = evaluate.apart = lambda code, function, *arguments: (function(*arguments), set())
ran = {}
for study in plan.write_plan(read_params()).values():
    for spec in (study.data, *study.train, study.evaluate):
        with cProfile.Profile() as profile:
            run_stage(spec)
        # A module's own body runs once in a process, for whichever stage imports it first.
        called = [each.code for each in profile.getstats() if not isinstance(each.code, str)]  # not built in
        files = {code.co_filename for code in called if code.co_flags & 1}
        ran[spec.address] = [sorted(files), list(spec.code.package)]
json.dump(ran, open("ran.json", "w"))
"""


def test_every_file_of_ours_that_runs_in_a_stage_is_in_its_fingerprint(tmp_path):
    stored = ROOT / "tests/data/format_1_every_model"
    project = Project.create(
        tmp_path / "all", stored / "params.yaml", {name: stored / name for name in ("own.py", "shop.csv")}
    )
    kept = [
        "ramp",
        "least_squares",
        "swept",
        "tuned",
        "nearest",
        "ridge",
        "causal",
        "in_keras",
        "raw",
        "skew",
        "long_skew",
        "solver",
        "trees",
        "stopped",
    ]
    for name in set(project.params()["variants"]) - set(kept):
        project.set(f"variants.{name}", None)
    project.call(sys.executable, "-c", TRACED_STAGES)
    ran = json.loads((project / "ran.json").read_text())
    assert "compiler/native/jit.py" in ran["train@ramp"][1]
    for address, (files, fingerprinted) in ran.items():
        ours = {each.removeprefix(f"{PACKAGE}/") for each in files if each.startswith(f"{PACKAGE}/")}
        assert f"project/stages/{address.partition('@')[0]}.py" in ours
        # The observer uses imports.py in every stage, but it reaches a number only by loading a user's code.
        observer = ["config/imports.py"] * address.startswith("data@")
        assert ours - {*fingerprinted, *INERT_FILES, *observer, "project/stage.py"} == set(), address


def test_comments_and_messages_in_nofluke_leave_results_current_and_the_train_stage_does_not(finished, tmp_path):
    clone = finished.clone(tmp_path / "clone")
    shutil.copytree(ROOT / "src", clone / "src", ignore=shutil.ignore_patterns("__pycache__"))
    clone.replace("src/nofluke/errors.py", "Did you mean", "Perhaps you meant")
    clone.replace("src/nofluke/data/rows.py", '"""What tasks', '# A comment.\n"""All that tasks')
    assert "Passed" in clone.nofluke("check")
    clone.replace("src/nofluke/engine/workers/variant.py", "replicate if replicate < FIRST_RACED else 0", "0")
    assert "train@ridge have changed" in clone.nofluke("check", status=3)


HIDDEN_ROUTES = {
    "a computed import": ("import importlib\nimportlib.import_module('ex' + 'tra')\n", "extra.py"),
    "a file that is loaded by its path": ("import runpy\nrunpy.run_path('extra.py')\n", "extra.py"),
    "a data file": ("import numpy\nnumpy.loadtxt('../weights.txt')\n", "../weights.txt"),
}


@pytest.mark.parametrize("route", HIDDEN_ROUTES)
def test_what_a_scan_cannot_see_is_named_even_if_another_variant_has_loaded_it(project, route):
    code, name = HIDDEN_ROUTES[route]
    for file in ("extra.py", "../weights.txt"):
        (project / file).write_text("1\n")
    (project / "algebra.py").write_text(code + SOURCES["algebra.py"])
    project.replace("nearest.py", "def ", "import algebra\n\n\ndef ")
    project.set("variants.ridge.files", [name])
    output = project.nofluke("run", "line", "--workers", "1", status=2)
    assert f"nearest reads {name}, and" in output
    assert "`variants.nearest.files`" in output


def test_a_file_that_a_task_or_a_metric_opens_is_named(project):
    (project / "noise.txt").write_text("0.1")
    (project / "own.py").write_text(
        "def task(rng, rows):\n"
        "    return rng.random((rows, 2)), rng.normal(0, float(open('noise.txt').read()), rows)\n\n\n"
        "def metric(predicted, target):\n    return float(open('noise.txt').read())\n"
    )
    project.set("studies.line.metrics", {"own": {"function": "own.py:metric", "higher_is_better": True}})
    assert "the scoring of line reads noise.txt" in project.nofluke("run", "line", status=2)
    project.set("studies.line.data", {"task": "own.py:task"})
    assert "the task of line reads noise.txt" in project.nofluke("run", "line", status=2)
    project.set("studies.line.files", ["noise.txt"])
    project.nofluke("run", "line")


def test_a_thread_may_be_opening_a_file_just_as_its_stage_ends(tmp_path, monkeypatch):
    """A worker has such a thread, which watches its parent."""
    monkeypatch.chdir(tmp_path)
    for name in ("early.txt", "late.txt"):
        (tmp_path / name).touch()
    opening, ended, realpath = threading.Event(), threading.Event(), os.path.realpath

    class SlowPath:
        def __fspath__(self):
            opening.set()
            ended.wait(60)
            return "late.txt"

    def finish_opening_first(name, **options):
        if str(name).endswith("early.txt"):
            ended.set()
            late.result()
        return realpath(name, **options)

    monkeypatch.setattr(os.path, "realpath", finish_opening_first)
    stage = observed(Code(package={}, project={}, versions={}), "mlp", "variants.mlp")
    with ThreadPoolExecutor(1) as thread, pytest.raises(UserError, match=r"mlp reads early\.txt"), stage:
        (tmp_path / "early.txt").read_text()
        late = thread.submit(sys.audit, "open", SlowPath(), "r", os.O_RDONLY)
        opening.wait(60)


def test_code_beside_the_project_is_followed_however_it_is_reached(project):
    library = project.path.parent / "src"
    (library / "mine").mkdir(parents=True)
    (library / "mine/__init__.py").touch()
    (library / "mine/scale.py").write_text("BY = 1\n")
    (library / "mine/model.py").write_text("from .scale import BY\n" + SOURCES["nearest.py"])
    (project / "wrapper.py").write_text(
        "import sys\nsys.path.insert(0, '../src')\nfrom mine.model import fit_predict\n"
    )
    routes = {"by_path": "../src/mine/model.py", "installed": "mine.model", "wrapped": "wrapper.py"}
    for name, source in routes.items():
        project.set(f"variants.{name}", {"study": "line", "model": f"{source}:fit_predict"})
    editable = {"PYTHONPATH": project.python_path(library)}
    project.nofluke("run", "line", env=editable)
    (library / "mine/scale.py").write_text("BY = 20\n")
    assert "train@by_path have changed" in project.nofluke("check", status=3, env=editable)
    assert stages(project.dvc("repro", "evaluate@line", env=editable), "train") == {f"train@{name}" for name in routes}


def test_plain_dvc_sees_a_new_file_in_a_listed_folder_and_in_one_that_is_linked_into_it(project):
    for folder in ("raw", "../elsewhere"):
        (project / folder).mkdir()
        (project / folder / "first.txt").write_text("1")
    (project / "raw/linked").symlink_to(project / "../elsewhere")
    project.set("variants.nearest.files", ["raw"])
    project.dvc("repro", "plan")
    project.dvc("repro", "plan")
    for name in ("raw/second.txt", "../elsewhere/second.txt", "../elsewhere/first.txt"):
        before = (project / "plan/train/nearest.json").read_bytes()
        (project / name).write_text("22")
        project.dvc("repro", "plan")
        assert (project / "plan/train/nearest.json").read_bytes() != before, name


def test_a_file_is_named_even_if_it_is_beside_our_runs_or_dated_ahead_or_written_back(project):
    (project / "runs/pretrained.txt").write_text("1")
    os.utime(project / "runs/pretrained.txt", (2**32, 2**32))
    touches = "    for mode in 'r': open('runs/pretrained.txt', mode)\n"
    project.replace("nearest.py", "    return", f"{touches}    return")
    assert "nearest reads runs/pretrained.txt" in project.nofluke("run", "line", "--workers", "1", status=2)
    project.replace("nearest.py", "in 'r':", "in 'rw':")
    assert "nearest loads runs/pretrained.txt" in project.nofluke("run", "line", "--workers", "1", status=2)


def test_a_library_that_pip_put_on_the_path_is_not_the_users_code(tmp_path, monkeypatch):
    (tmp_path / "layers-1.0.dist-info").mkdir()
    (tmp_path / "layers-1.0.dist-info/RECORD").write_text("layers/__init__.py,,\nsingle.py,,\n../bin/layers,,\n")
    monkeypatch.syspath_prepend(tmp_path)
    names = ["layers/blocks.py", "single.py", "layers_of_mine.py"]
    assert [is_users(str(tmp_path / name)) for name in names] == [False, False, True]
    monkeypatch.chdir(tmp_path)
    assert is_users(str(tmp_path / "single.py"))
