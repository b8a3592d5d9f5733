"""What other people keep in MLflow is safe."""

import socket
import sqlite3
import sys
from contextlib import closing

import pytest
import sqlalchemy
from mlflow import MlflowClient
from projects import Project, running, wait_for


def runs_in(client, study="line"):
    return client.search_runs([client.get_experiment_by_name(study).experiment_id], run_view_type=3)


@pytest.fixture
def server(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]

    def answers():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    (tmp_path / "server").mkdir()
    command = [
        "mlflow",
        "server",
        "--host",
        "127.0.0.1",
        "--port",
        port,
        "--workers",
        1,
        "--backend-store-uri",
        "sqlite:///db",
    ]
    settings = {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    with (
        (tmp_path / "log").open("w") as log,
        running(Project(tmp_path / "server").start(*command, env=settings, stdout=log)),
    ):
        wait_for(answers)
        yield f"http://127.0.0.1:{port}"


def test_on_a_server_projects_stay_apart_and_peoples_edits_stay(project, server, tmp_path):
    shared, client = {"MLFLOW_TRACKING_URI": server}, MlflowClient(server)
    project.nofluke("run", "line", env=shared)
    ids = {run.info.run_name: run.info.run_id for run in runs_in(client)}
    client.update_run(ids["ridge"], status="KILLED", name="our best")
    client.set_tag(ids["nearest"], "status", "in the paper")
    client.set_tag(ids["nearest"], "verdict.mine", "better")
    for tag in ("project", "variant", "status", "nofluke.name"):
        client.delete_tag(ids["constant"], tag)

    namesake = Project.create(tmp_path / "theirs" / project.path.name)
    namesake.set("studies.line.seed", 3)
    namesake.nofluke("run", "line", env=shared)
    project.set("variants.nearest.model", "ridge.py:fit_predict")
    project.nofluke("run", "line", env=shared)

    runs = {run.info.run_id: run for run in runs_in(client)}
    assert (len(runs), {run.info.lifecycle_stage for run in runs.values()}) == (9, {"active"})
    ridge, nearest, constant = (runs[ids[name]] for name in ("ridge", "nearest", "constant"))
    assert (ridge.info.run_name, ridge.info.status, ridge.data.tags["status"]) == ("our best", "KILLED", "current")
    assert (nearest.info.run_name, nearest.data.tags["status"]) == ("old: nearest", "in the paper")
    assert nearest.data.tags["verdict.mine"] == "better"
    assert "status" not in constant.data.tags
    assert sum(run.data.tags.get("status") == "current" for run in runs.values()) == 7
    assert client.download_artifacts(ids["ridge"], ridge.data.tags["report"].split("/", 2)[2], tmp_path).endswith(
        ".html"
    )


def test_a_database_of_an_older_mlflow_is_read_but_never_migrated(project):
    from alembic import command
    from mlflow.store.db import utils
    from mlflow.store.tracking.dbmodels.initial_models import Base

    database = project / "theirs.db"
    uri = {"MLFLOW_TRACKING_URI": f"sqlite:///{database}"}
    Base.metadata.create_all(sqlalchemy.create_engine(uri["MLFLOW_TRACKING_URI"]))
    command.upgrade(utils._get_alembic_config(uri["MLFLOW_TRACKING_URI"]), "head-20")
    with closing(sqlite3.connect(database)) as connection, connection:
        connection.execute("INSERT INTO experiments (experiment_id, name, lifecycle_stage) VALUES (1, 'e', 'active')")
        for n, (model, loss) in enumerate(
            [("old", 5), ("old", 5.2), ("old", 5.1), ("new", 1), ("new", 1.1), ("new", 1.2)]
        ):
            connection.execute(
                "INSERT INTO runs (run_uuid, name, status, start_time, lifecycle_stage, experiment_id, "
                "artifact_uri, user_id) "
                "VALUES (?, 'run', 'FINISHED', 1, 'active', 1, '', 'test')",
                [str(n)],
            )
            connection.execute("INSERT INTO params (key, value, run_uuid) VALUES ('model', ?, ?)", [model, str(n)])
            for table in ("metrics", "latest_metrics"):
                columns = "key, value, timestamp, step, is_nan, run_uuid"
                connection.execute(f"INSERT INTO {table} ({columns}) VALUES ('loss', ?, 1, 0, 0, ?)", [loss, str(n)])
    before = database.read_bytes()
    verdict = "verdict --experiment e --group-by model --metric loss --reference old --lower-is-better"
    assert "new beats old" in project.nofluke(*verdict.split(), env=uri)
    assert "would migrate it" in project.nofluke("run", "line", status=2, env=uri)
    assert database.read_bytes() == before


MIRROR = "from nofluke.project.stages import track\ntrack.mirror('line')"


def test_a_report_is_stored_once_and_never_given_to_another_revisions_runs(project):
    def report_of(name):
        run_id, path = project.runs("line")[name].data.tags["report"].split("/", 2)[1:]
        return open(project.mlflow().download_artifacts(run_id, path), "rb").read()  # noqa: PTH123

    first = (project / "reports/line/report.html").read_bytes()
    project.set("variants.nearest.model", "ridge.py:fit_predict")
    project.nofluke("run", "line")
    assert report_of("old: nearest") == first != report_of("constant")
    project.call("git", "checkout", ".")
    project.call(sys.executable, "-c", MIRROR)  # as `nofluke ui` does
    assert report_of("nearest") == report_of("constant") == first
    assert len(list(project.path.glob("mlflow_store/artifacts/line/**/report.html"))) == 2
