"""The docs say what is so: their commands run, their tables are current, and their links lead somewhere."""

import doctest
import re
import shutil
import sys
import tomllib
from importlib import import_module
from itertools import chain

import pytest
from projects import ROOT, Project
from ruamel.yaml import YAML

from nofluke.cli import nofluke
from nofluke.config.params import Claim, Compare, Study, Variant, to_yaml
from nofluke.config.training import Prepare, Training
from nofluke.engine.plan.catalog import MODELS, TASKS
from nofluke.project.fingerprints.parsing import parse
from scripts import doc_examples, doc_tables

DISTRIBUTIONS = {
    "arff": "liac-arff",
    "distributed": "dask",
    "markdown_it": "markdown-it-py",
    "ruamel": "ruamel.yaml",
    "sklearn": "scikit-learn",
}
each_page = pytest.mark.parametrize("page", doc_tables.pages(), ids=lambda page: page.name)


@each_page
def test_tables_are_current(page, monkeypatch):
    monkeypatch.chdir(ROOT)
    text = page.read_text(encoding="utf-8")
    assert doc_tables.refreshed(text) == text, "run `make docs`"


@each_page
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings]


def test_the_references_name_every_key_and_flag():
    blocks = [Study, Compare, Claim, Variant, Training, Prepare, *TASKS.values(), *(each() for each in MODELS.values())]
    keys = {*TASKS, *MODELS, *(key for block in blocks for key in block.model_fields)}
    assert keys - set(re.findall(r"`(\w+)`", (ROOT / "docs/params.md").read_text(encoding="utf-8"))) == set()
    flags = {
        flag
        for command in nofluke.commands.values()
        if not command.hidden
        for each in command.params
        for flag in each.opts
    }
    reference = (ROOT / "docs/reference.md").read_text(encoding="utf-8")
    assert [flag for flag in flags if flag.startswith("--") and flag not in reference] == []


@pytest.mark.parametrize("module", ["models.positions", "studies.waves.volume_preserving", "stats.existing"])
def test_examples_in_docstrings(module):
    outcome = doctest.testmod(import_module(f"nofluke.{module}"))
    assert (outcome.failed, outcome.attempted > 0) == (0, True)


def canonical(name):
    return name.lower().replace("_", "-")


def merged(base, added):
    if not isinstance(base, dict) or not isinstance(added, dict):
        return added
    return base | {key: merged(base.get(key), value) for key, value in added.items()}


@pytest.mark.skipif(not shutil.which("sh"), reason="needs a shell")
@pytest.mark.parametrize(
    "name",
    [
        "table",
        "model",
        "training-code",
        "task",
        "pull-request-gate",
        "existing-scores",
        "suite",
        "script",
        "series",
        "own-loop",
    ],
)
def test_a_how_to_can_be_followed(name, tmp_path):
    """A block that starts with `# name` is that file, or for params.yaml an addition to it. Others are run."""
    here, yaml, output = Project(tmp_path), YAML(typ="safe"), ""
    text = (ROOT / f"docs/how-to/{name}.md").read_text(encoding="utf-8")
    for language, file, code in re.findall(r"^```(\w+)\n(?:# (\S+)\n)?(.*?)^```", text, re.DOTALL | re.MULTILINE):
        if file == "params.yaml":
            params = merged(yaml.load(here / file), yaml.load(code))
            for study in params["studies"].values() if name == "task" else []:
                study["replicates"], study["training"]["steps"], study["data"]["test_rows"] = 2, 30, 20
            (here / file).write_text(to_yaml(params), encoding="utf-8")
        elif file:
            (here / file).write_text(code, encoding="utf-8")
        elif language in ("sh", "python"):
            output += here.call(*(["sh", "-ec"] if language == "sh" else [sys.executable, "-c"]), code)
    expected = {
        "table": "beat guessing",
        "model": "svr",
        "training-code": "mine",
        "pull-request-gate": "Passed",
        "suite": "3 tasks",
        "series": "steps_ahead",
        "script": "wide beats narrow",
        "own-loop": "core-seconds, compiled",
    }
    assert (expected | {"task": "smoothed", "existing-scores": '"verdict": "better"'})[name] in output


@pytest.mark.parametrize(
    "page", ["README.md", *(f"docs/how-to/{name}.md" for name in ("python", "arrays", "training", "search"))]
)
def test_an_example_in_python_runs(page, capsys):
    exec(doc_examples.python_in(ROOT / page), {"__name__": "__main__"})
    printed = capsys.readouterr().out
    assert "guessing, at random or with a constant" in printed
    assert "plain loop" not in printed.replace("plain loop: it is trained by its own library", "")


def test_every_package_that_is_imported_is_declared():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    extras = project["optional-dependencies"]
    for folders, optional in [
        (["src", "examples"], extras["cluster"]),
        (["tests", "scripts", "benchmarks"], chain(*extras.values())),
    ]:
        declared = {canonical(re.match(r"[\w.-]+", each)[0]) for each in (*project["dependencies"], *optional)}
        files = [
            file for folder in folders for file in (ROOT / folder).rglob("*.py") if "tests/data" not in file.as_posix()
        ]
        ours = {
            *sys.stdlib_module_names,
            "nofluke",
            "benchmarks",
            "scripts",
            *(file.stem for file in (ROOT / "tests").iterdir()),
        }
        imported = {
            name.partition(".")[0] for file in files for name, level in parse(file).imports if level == 0
        } - ours
        assert {name for name in imported if canonical(DISTRIBUTIONS.get(name, name)) not in declared} == set()
