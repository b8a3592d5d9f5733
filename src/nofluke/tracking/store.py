"""Open the MLflow store: the project's own SQLite file, or whatever MLFLOW_TRACKING_URI names."""

import os
import re
import shutil
import sqlite3
import threading
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import closing, contextmanager, suppress
from functools import cache
from pathlib import Path
from urllib.parse import unquote

from filelock import FileLock
from mlflow import MlflowClient, __version__

from nofluke.environment import CACHE
from nofluke.errors import TrackingError
from nofluke.tracking.schema import require_our_schema, sqlite_uri, upgrade

STORE = Path("mlflow_store")
_PATIENCE = 6  # seconds for a server's first answer
_SECRETS = re.compile(r"://(?:[^:/@]*:)?(.*)@|(?:password|pwd|token|secret)=([^&;]*)", re.IGNORECASE)


def project_root() -> Path:
    """A queued or temporary DVC experiment runs in a copy, but belongs in the real project's store."""
    root = Path(os.environ.get("DVC_ROOT", ".")).resolve()
    return root if Path.cwd().resolve().is_relative_to(root / ".dvc") else Path.cwd().resolve()


def user_uri() -> str | None:
    return os.environ.get("MLFLOW_TRACKING_URI") or None


def tracking_uri() -> str:
    return user_uri() or sqlite_uri(project_root() / STORE / "mlflow.db")


def artifact_location(experiment: str) -> str | None:
    """A server decides that itself."""
    served = tracking_uri().startswith(("http", "databricks"))
    return None if served else (project_root() / STORE / "artifacts" / experiment).as_uri()


def without_password(text: str) -> str:
    secrets = [secret for found in _SECRETS.findall(user_uri() or "") for secret in found if secret]
    # A driver takes what follows a password's own @ for the host, and quotes that.
    for secret in [*secrets, *(secret.partition("@")[2] for secret in secrets)]:
        text = text.replace(secret, "***").replace(unquote(secret), "***") if secret else text
    return text


@contextmanager
def connect() -> Iterator[MlflowClient]:
    """One writer at a time."""
    for folder in {STORE, project_root() / STORE}:
        folder.mkdir(exist_ok=True)
        if not any(folder.iterdir()):
            (folder / ".gitignore").write_bytes(b"*\n")
    advice = "The results are saved, and the next run will catch MLflow up."
    with FileLock(project_root() / STORE / "lock"), reporting_failure("write to", advice):
        yield reach(tracking_uri()) if user_uri() else _open_local(project_root() / STORE)


@contextmanager
def reporting_failure(action: str, advice: str = "", uri: str | None = None) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        cause = f"no answer in {_PATIENCE} s" if isinstance(error, TimeoutError) else str(error)
        message = f"could not {action} MLflow at {uri or tracking_uri()}: {cause}\n{advice}"
        raise TrackingError(without_password(message).strip()) from None


def reach(uri: str) -> MlflowClient:
    return _attempt(uri).result(timeout=0)


@cache
def _attempt(uri: str) -> Future[MlflowClient]:
    """Tried once in a run, and in a thread, since MLflow's database drivers take no deadline."""
    reached: Future[MlflowClient] = Future()

    def attempt() -> None:
        try:
            require_our_schema(uri)
            client = MlflowClient(uri)
            client.search_experiments(max_results=1)
            reached.set_result(client)
        except Exception as error:
            reached.set_exception(error)

    thread = threading.Thread(target=attempt, daemon=True)
    thread.start()
    thread.join(None if uri.startswith("sqlite") else _PATIENCE)
    return reached


def _open_local(folder: Path) -> MlflowClient:
    database = folder / "mlflow.db"
    if not database.is_file():
        _create(database)
    was = _artifact_root(database)
    if not was.endswith(f"/{STORE}/artifacts"):  # as it is in every database that we made
        return reach(sqlite_uri(database))
    upgrade(sqlite_uri(database))
    if was != (now := (folder / "artifacts").as_uri()):
        _follow_move(database, was, now)
    return MlflowClient(sqlite_uri(database))


def _create(database: Path) -> None:
    """Under another name at first, since MLflow cannot open a store whose making was interrupted.

    Its migrations take seconds, so an empty store is kept in the user's cache for the next project to copy.
    """
    from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

    draft, empty = database.with_suffix(".draft"), CACHE / f"mlflow-{__version__}.db"
    for leftover in database.parent.glob("*.draft*"):
        leftover.unlink()
    if empty.is_file():
        shutil.copyfile(empty, draft)
    else:
        SqlAlchemyStore(sqlite_uri(draft), (database.parent / "artifacts").as_uri()).engine.dispose()
        with suppress(OSError):
            CACHE.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(draft, empty.with_suffix(f".{os.getpid()}")).replace(empty)
    draft.replace(database)


def _artifact_root(database: Path) -> str:
    with closing(sqlite3.connect(database, timeout=30)) as connection:
        default = connection.execute("SELECT artifact_location FROM experiments WHERE experiment_id = 0").fetchone()
    return default[0].removesuffix("/0") if default else ""


def _follow_move(database: Path, was: str, now: str) -> None:
    """MLflow stores absolute paths, and has no call to change them when the project moves."""
    with closing(sqlite3.connect(database, timeout=30)) as connection, connection:
        for table, column in (("experiments", "artifact_location"), ("runs", "artifact_uri")):
            connection.execute(f"UPDATE {table} SET {column} = replace({column}, ?, ?)", (was, now))
