"""`track@<study>`: bring MLflow into line with the files."""

import os
from contextlib import suppress

from nofluke.config.folders import REPORTS, RESULTS
from nofluke.errors import TrackingError
from nofluke.project.plan import TrackStage
from nofluke.project.storage.dvc_files import project_id
from nofluke.project.storage.files import digest, publish
from nofluke.project.storage.git import commit_of, git
from nofluke.project.storage.results import read_results, results_digest
from nofluke.project.storage.timings import recorded_seconds
from nofluke.tracking.reports import Report
from nofluke.tracking.store import STORE, connect
from nofluke.tracking.sync import Origin, create_runs, sync


def run(spec: TrackStage) -> None:
    mirror(spec.name)
    # The stage's output lies in the store's folder, so that deleting the store makes DVC sync again.
    publish(STORE / "synced" / spec.name, spec.evaluation)


def start(name: str) -> None:
    """Create the study's runs in MLflow early. Any failure is left for the stage itself to report."""
    with suppress(TrackingError), connect() as client:
        create_runs(client, read_results(name), _origin())


def mirror(name: str) -> str:
    """Returns the id of the study's experiment."""
    results = read_results(name)
    with connect() as client:
        return sync(client, results, _origin(), _report(name))


def _origin() -> Origin:
    commit = commit_of("HEAD")
    tags = {
        "mlflow.source.git.commit": commit,
        "git.dirty": commit and str(bool(git("status", "--porcelain", "--untracked-files=no", "."))).lower(),
        "dvc.experiment": os.environ.get("DVC_EXP_NAME"),
    }
    return Origin(project_id(), {key: value for key, value in tags.items() if value}, recorded_seconds)


def _report(name: str) -> Report:
    """git restores the results but not the page, which may therefore show another revision's."""
    page, plots = REPORTS / name / "report.html", RESULTS / name / "plots"
    revision = results_digest(name)
    shows_these = page.is_file() and f'content="{revision}"' in page.read_text("utf-8")
    return Report(f"{revision[:8]}{digest(sorted(plots.glob('*.png')))[:4]}", page if shows_these else None, plots)
