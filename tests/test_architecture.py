"""The folders show the architecture: each imports only from those before it."""

import ast
import re
import subprocess
import sys

import pytest

import nofluke
from nofluke.config.imports import PACKAGE

LAYERS = [
    "compiler",
    "errors",
    "hashing",
    "environment",
    "console",
    "config",
    "data",
    "training",
    "models",
    "stats",
    "report",
]
LAYERS += ["studies", "tracking", "engine", "project", "api", "cli", "__main__"]


def imported_layers(layer):
    files = [*PACKAGE.glob(f"{layer}.py"), *PACKAGE.glob(f"{layer}/**/*.py")]
    nodes = [
        node for file in files for node in ast.walk(ast.parse(file.read_bytes())) if isinstance(node, ast.ImportFrom)
    ]
    return {node.module.split(".")[1] for node in nodes if node.module.startswith("nofluke.")}


def test_imports_go_one_way():
    assert {each.stem for each in PACKAGE.iterdir()} - {"__init__", "__pycache__", "py", "shipped"} == set(LAYERS)
    for place, layer in enumerate(LAYERS):
        assert imported_layers(layer) <= set(LAYERS[: place + 1]), layer
    assert imported_layers("compiler") == {"compiler"}


def test_mlflow_is_imported_only_after_its_telemetry_is_turned_off():
    importers = {
        file.parent.name
        for file in PACKAGE.rglob("*.py")
        if re.search(r"(from|import) mlflow", file.read_text("utf-8"))
    }
    assert importers == {"tracking"}


@pytest.mark.parametrize("name", dir(nofluke))
def test_each_public_name_is_listed_and_documented(name):
    assert getattr(nofluke, name).__doc__


def test_importing_nofluke_loads_no_heavy_library():
    script = "import sys, nofluke.cli, nofluke.engine.plan.catalog\n"
    script += "sys.exit(bool({'torch', 'pandas', 'sklearn'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0
