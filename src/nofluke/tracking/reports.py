"""A study's report is stored once, with one run, and the others link to it."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from mlflow import MlflowClient
from mlflow.entities import Run
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

from nofluke.tracking.tags import set_tags, written_tags


class Report(NamedTuple):
    revision: str
    page: Path | None  # unless the one at hand shows other results
    plots: Path

    @property
    def folder(self) -> str:
        return f"reports/{self.revision}"


def store_report(client: MlflowClient, host: Run, report: Report, earlier: list[Run]) -> dict[str, str]:
    """Returns the tags that link to it. With no page at hand, one of the `earlier` runs may still hold it."""
    run_id = host.info.run_id
    if f"{report.folder}/report.html" not in [
        artifact.path for artifact in client.list_artifacts(run_id, report.folder)
    ]:
        if not report.page:
            links = {written_tags(run).get("report") for run in earlier}
            return next((link for run in earlier if (link := _link(run, report.folder))["report"] in links), {})
        client.log_artifacts(run_id, str(report.plots), f"{report.folder}/plots")
        client.log_artifact(run_id, str(report.page), report.folder)
    return _link(host, report.folder)


def retire_reports(client: MlflowClient, host: Run, current: Report, old_runs: list[Run]) -> None:
    """Each earlier report leaves the current run: for an old run that it shows, or else for good."""
    for folder in {artifact.path for artifact in client.list_artifacts(host.info.run_id, "reports")} - {current.folder}:
        readers = [run for run in old_runs if written_tags(run).get("report") == _link(host, folder)["report"]]
        if readers:
            with TemporaryDirectory() as scratch:
                copy = client.download_artifacts(host.info.run_id, folder, scratch)
                client.log_artifacts(readers[0].info.run_id, copy, folder)
        for run in readers:
            set_tags(client, run, written_tags(run) | _link(readers[0], folder))
        get_artifact_repository(host.info.artifact_uri, tracking_uri=client.tracking_uri).delete_artifacts(folder)


def _link(host: Run, folder: str) -> dict[str, str]:
    run_id, page = host.info.run_id, f"{folder}/report.html"
    address = f"#/experiments/{host.info.experiment_id}/runs/{run_id}/artifacts/{page}"
    return {"report": f"runs:/{run_id}/{page}", "mlflow.note.content": f"[The study's report]({address})"}
