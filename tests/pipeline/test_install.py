"""New projects, and the wheel."""

import sys
from contextlib import chdir

import pytest
from projects import ROOT, Project

from nofluke.config.params import read_params
from nofluke.project.create import init
from nofluke.project.plan import make_plan

with chdir(ROOT):
    SHIPPED = read_params()


def test_the_wheel_makes_a_working_project_inside_a_repository(tmp_path):
    here, site = Project(tmp_path), tmp_path / "site-packages"
    here.call(sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path, ROOT)
    here.call(
        sys.executable, "-m", "pip", "install", "--no-deps", "--no-index", "--target", site, *tmp_path.glob("*.whl")
    )
    installed = {"PYTHONPATH": str(site)}
    assert str(site) in here.call(
        sys.executable, "-c", "from nofluke.project.create import SHIPPED; print(SHIPPED)", env=installed
    )

    here.call("git", "init")
    project = Project(tmp_path / "experiments/first")
    project.path.mkdir(parents=True)
    (project / "Makefile").write_text("mine")
    assert "Kept your" in here.nofluke("init", project.path, env=installed)
    assert "compiled" in project.nofluke("run", env=installed)
    assert "Passed" in project.nofluke("check", env=installed)
    assert "up to date" in project.dvc("status")
    assert ((project / "Makefile").read_text(), (project / ".git").exists()) == ("mine", False)
    assert "Nothing was written" in here.nofluke("init", project.path, status=2, env=installed)
    here.nofluke("init", "published", "--from", "positional_published", env=installed)
    assert (here / "published/data/teacher_240.csv").is_file()


@pytest.mark.parametrize("study", SHIPPED.studies)
def test_a_project_can_start_from_any_shipped_study(tmp_path, study):
    init(tmp_path, study)
    with chdir(tmp_path):
        params = read_params()
        assert list(make_plan(params)) == [study]
    assert (params.studies[study], params.variants) == (SHIPPED.studies[study], SHIPPED.variants_of(study))


def test_init_leaves_a_folder_that_dvc_would_delete(tmp_path):
    (tmp_path / "plan").mkdir()
    assert "already has plan" in Project(tmp_path).nofluke("init", ".", status=2)
    assert [path.name for path in tmp_path.iterdir()] == ["plan"]
