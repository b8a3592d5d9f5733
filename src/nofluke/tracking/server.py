"""Serve MLflow's UI on this machine alone."""

import os
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.metadata import entry_points

import psutil

from nofluke.errors import UserError
from nofluke.tracking.store import STORE, tracking_uri, without_password

VIEW = "nofluke"  # the name of the saved view that links open
_HOST, _APP = "127.0.0.1", "nofluke"


def runs_link(server: str, experiment: str) -> str:
    return f"{server}/#/experiments/{experiment}/runs?workflowType=machine_learning&viewStateShareKey={VIEW}"


@contextmanager
def serve(port: int) -> Iterator[tuple[str, subprocess.Popen[bytes]]]:
    """The server's address, once it answers. Port 0 takes a free one."""
    try:
        with socket.create_server((_HOST, port)) as probe:  # like the server, it may reuse a port that has just closed
            port = probe.getsockname()[1]
    except OSError as error:
        raise UserError(f"cannot use port {port}: {os.strerror(error.errno or 0)}") from None
    # The URI goes by the environment, since a command line would show its password to every user.
    settings = {"MLFLOW_BACKEND_STORE_URI": tracking_uri(), "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    command = [sys.executable, "-P", "-m", "mlflow", "server"]
    command += ["--host", _HOST, "--port", str(port), "--workers", "1"]
    command += ["--no-serve-artifacts", "--default-artifact-root", (STORE / "artifacts").resolve().as_uri()]
    command += ["--uvicorn-opts", "--log-level critical"]
    if entry_points(group="mlflow.app", name=_APP):  # which a checkout that is not installed lacks
        command += ["--app-name", _APP]
    server = subprocess.Popen(command, env=os.environ | settings, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)
    try:
        while not _answers(port):
            if server.poll() is not None:
                raise UserError(without_password(f"MLflow's server stopped:\n{server.communicate()[1].decode()}"))
            time.sleep(0.1)
        yield f"http://{_HOST}:{port}", server
    finally:
        with suppress(psutil.NoSuchProcess):
            for process in [*psutil.Process(server.pid).children(recursive=True), server]:
                process.terminate()
        server.wait()


def _answers(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((_HOST, port)) == 0
