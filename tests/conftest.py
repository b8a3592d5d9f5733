import os

import pytest
from hypothesis import settings
from projects import Project

from nofluke.environment import configure_keras

configure_keras()
settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")

for name in ("MLFLOW_TRACKING_URI", "NOFLUKE_SCHEDULER", "NOFLUKE_WORKERS", "MAKELEVEL"):
    os.environ.pop(name, None)
os.environ.update(OMP_NUM_THREADS="1", MLFLOW_DISABLE_TELEMETRY="true")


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
