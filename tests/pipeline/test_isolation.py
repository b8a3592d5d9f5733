"""What a variant scores does not depend on other variants, on earlier runs or on how its worker was started."""

import multiprocessing
import os
import py_compile
import shutil
import sys

import pytest
from projects import Project, stages

from nofluke.engine.workers import local
from nofluke.engine.workers.pickling import Parcel
from nofluke.engine.workers.processes import call_apart
from nofluke.project.storage.runs import StoredRun

PARAMS = """\
studies:
  s: {data: {task: teacher, train_rows: 30, test_rows: 30}, replicates: 4}
variants:
  a: {study: s, model: "a.py:fit_predict"}
"""
CONSTANT = "def fit_predict(train, test_inputs, seed):\n    return {} + 0 * test_inputs[:, 0]\n"


def project_with(tmp_path, **sources):
    return Project.create(tmp_path / "project", PARAMS, {f"{name}.py": text for name, text in sources.items()})


def predictions(project, variant="a"):
    """One number for each replicate."""
    run = StoredRun(project / "runs/s" / variant)
    return [run.arrays(0, replicate, "predictions")["test"][0].item() for replicate in range(4)]


def test_old_bytecode_of_the_same_size_and_time_is_not_run(tmp_path):
    project = project_with(tmp_path, a=CONSTANT.format(1))
    caching = {"PYTHONDONTWRITEBYTECODE": ""}
    project.nofluke("run", env=caching)
    py_compile.compile(project / "a.py", invalidation_mode=py_compile.PycInvalidationMode.TIMESTAMP)
    was = (project / "a.py").stat()
    project.replace("a.py", "1 +", "2 +")
    os.utime(project / "a.py", ns=(was.st_atime_ns, was.st_mtime_ns))
    project.nofluke("run", env=caching)
    assert predictions(project) == [2] * 4


def test_what_one_variant_does_on_import_reaches_neither_another_nor_the_task(tmp_path):
    bits = "torch.finfo(torch.get_default_dtype()).bits"
    project = project_with(
        tmp_path,
        a="import torch\n" + CONSTANT.format(f"{bits} + train[1].mean()"),
        b="import torch\ntorch.set_default_dtype(torch.float64)\n" + CONSTANT.format(bits),
        task=f"import torch\ndef rows(rng, rows):\n    return rng.random((rows, 2)), rng.random(rows) / 100 + {bits}\n",
    )
    project.set("studies.s.data", {"task": "task.py:rows"})
    project.set("variants", {name: {"study": "s", "model": f"{name}.py:fit_predict"} for name in "ba"})
    project.nofluke("run", "--workers", "1")
    assert predictions(project) == pytest.approx([32 + 32] * 4, abs=0.1)
    assert predictions(project, "b") == [64] * 4


def test_a_helper_that_seeds_or_draws_on_import_gives_the_same_on_any_workers(tmp_path):
    late = "def fit_predict(train, test_inputs, seed):\n    import late\n    return {} + 0 * test_inputs[:, 0]\n"
    project = project_with(
        tmp_path,
        a="import numpy as np\nimport early\n" + late.format("early.DRAWN + late.DRAWN + np.random.rand()"),
        early="import random\nDRAWN = random.random()\n",
        late="import numpy as np\nnp.random.seed(7)\nDRAWN = np.random.rand()\n",
    )
    fresh = project.copy(tmp_path / "fresh")
    project.nofluke("run", "--workers", "1")
    (tmp_path / "site").mkdir()
    (tmp_path / "site/sitecustomize.py").write_text("import sys\nsys.modules['ray'] = sys\n")  # which forbids a fork
    fresh.nofluke("run", "--workers", "2", env={"PYTHONPATH": project.python_path(tmp_path / "site")})
    assert len(set(predictions(project))) == 4
    assert fresh.results(["runs"]) == project.results(["runs"])


def test_a_default_dtype_that_only_some_replicates_would_get_is_refused(tmp_path):
    project = project_with(
        tmp_path,
        a="import torch\n" + CONSTANT.format(1).replace("    return", "    import late\n    return"),
        late="import torch\ntorch.set_default_dtype(torch.float64)\n",
    )
    assert "late.py sets PyTorch's default dtype" in project.nofluke("run", status=2)


def test_an_upgrade_of_a_library_that_another_imports_trains_again(tmp_path):
    libraries = tmp_path / "site-packages"

    def install(name, version, source):
        for old in libraries.glob(f"{name}*"):
            shutil.rmtree(old)
        for folder in (name, f"{name}-{version}.dist-info"):
            (libraries / folder).mkdir(parents=True)
        (libraries / name / "__init__.py").write_text(source)
        (libraries / f"{name}-{version}.dist-info/METADATA").write_text(f"Name: {name}\nVersion: {version}\n")

    install("outer", "1.0", "def value():\n    import inner\n    return inner.VALUE\n")
    install("inner", "1.0", "VALUE = 1\n")
    project = project_with(tmp_path, a="import outer\n" + CONSTANT.format("outer.value()"))
    environment = {"PYTHONPATH": project.python_path(libraries)}
    project.nofluke("run", env=environment)
    install("inner", "2.0", "VALUE = 20\n")
    assert "train@a have changed" in project.nofluke("check", status=3, env=environment)
    assert stages(project.nofluke("run", env=environment), "train") == {"train@a"}
    assert predictions(project) == [20] * 4
    assert "Passed" in project.nofluke("check", env=environment)


def test_a_file_beside_the_caches_of_libraries_is_an_input(tmp_path):
    (tmp_path / "scratch/data").mkdir(parents=True)
    (tmp_path / "scratch/data/value.txt").write_text("1")
    project = project_with(tmp_path, a=CONSTANT.format("float(open('../scratch/data/value.txt').read())"))
    output = project.nofluke("run", status=2, cold=True, env={"XDG_CACHE_HOME": str(tmp_path / "scratch")})
    assert "a reads ../scratch/data/value.txt" in output


def test_a_forked_worker_that_can_no_longer_fork_starts_its_helper_afresh():
    def in_worker():
        local._start_worker(multiprocessing.get_context("fork").SimpleQueue(), Parcel(()))
        sys.modules["ray"] = sys
        return local.start_helper().submit(os.getpid).result() != os.getpid()

    assert call_apart(in_worker)
