import os
import sys
import tempfile
from importlib import import_module
from pathlib import Path

import pytest
import warm
from hypothesis import settings
from projects import WARM_COMMANDS, Project

from nofluke.environment import collect_garbage_rarely, configure_keras

configure_keras()
collect_garbage_rarely()
# Only the benchmarks use JAX. Keras would load it if it could, and workers could then not be forked.
sys.modules["jax"] = None
import_module("keras")
del sys.modules["jax"]
settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")

for name in ("MLFLOW_TRACKING_URI", "NOFLUKE_SCHEDULER", "NOFLUKE_WORKERS", "MAKELEVEL"):
    os.environ.pop(name, None)
os.environ.update(OMP_NUM_THREADS="1", MLFLOW_DISABLE_TELEMETRY="true")


@pytest.fixture(scope="session", autouse=True)
def warm_commands():
    if sys.platform != "linux":
        yield
        return
    with tempfile.TemporaryDirectory() as folder, warm.commands_in(Path(folder)):
        WARM_COMMANDS.append(folder)
        yield


@pytest.fixture(scope="session")
def finished(tmp_path_factory):
    """A small project that has been run and committed. Tests change copies of it."""
    project = Project.create(tmp_path_factory.mktemp("finished") / "a projéct")
    project.nofluke("run")
    project.commit()
    return project


@pytest.fixture
def project(finished, tmp_path):
    return finished.copy(tmp_path / "my cöpy")
