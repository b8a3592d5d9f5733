"""MLflow's own server, with pages that open on the runs. `pyproject.toml` offers it to MLflow as an app."""

from pathlib import Path
from typing import Any

from mlflow.server import app as flask_app
from mlflow.server import fastapi_app

# Only the browser's storage says which of its two layouts MLflow shows, and its default is the one for traces.
_FOR_TRAINING = """<script>localStorage["mlflow.workflowType_v1"] ??= '"machine_learning"'</script>"""


def create_app() -> Any:
    index = Path(str(flask_app.static_folder), "index.html")
    if index.is_file():
        page = index.read_text("utf-8").replace("<head>", f"<head>{_FOR_TRAINING}", 1)
        flask_app.view_functions["serve"] = lambda: page
    return fastapi_app.app
