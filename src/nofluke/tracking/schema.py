"""MLflow migrates a database when it opens one, after which the version that owns it cannot. So look first."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import sqlalchemy
from mlflow import __version__
from mlflow.store.db import utils

from nofluke.errors import UserError

_DIALECTS = ("sqlite", "postgresql", "mysql", "mssql")


def sqlite_uri(database: Path) -> str:
    return sqlalchemy.URL.create("sqlite", database=database.as_posix()).render_as_string()


def require_our_schema(uri: str) -> None:
    """A database with none of MLflow's tables passes too, since we are then the ones to create them."""
    if not uri.startswith(_DIALECTS) or ((file := _sqlite_file(uri)) and not file.exists()):
        return
    engine = sqlalchemy.create_engine(uri)
    try:
        with engine.connect() as connection:
            tables = sqlalchemy.inspect(connection).get_table_names()
            query = sqlalchemy.text("SELECT version_num FROM alembic_version")
            revision = connection.execute(query).scalar() if "alembic_version" in tables else None
    finally:
        engine.dispose()
    if (revision or "experiments" in tables) and revision != utils._get_latest_schema_revision():
        raise UserError(
            f"another version of MLflow made this database, and opening it with MLflow {__version__} would migrate it. "
            "It was left as it is. Use that version's server, by its http address, or another store."
        )


@contextmanager
def safe_to_read(uri: str) -> Iterator[str]:
    """For a SQLite file, the URI of a copy, which MLflow may migrate as it likes."""
    file = _sqlite_file(uri)
    if file is None:
        yield uri
        return
    if not file.is_file():
        raise UserError(f"there is no file {file}")
    with TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        copy = Path(folder, "mlflow.db")
        read_only = f"{file.resolve().as_uri()}?mode=ro"
        with closing(sqlite3.connect(read_only, uri=True)) as source, closing(sqlite3.connect(copy)) as target:
            source.backup(target)
        upgrade(sqlite_uri(copy))
        yield sqlite_uri(copy)


def upgrade(uri: str) -> None:
    """Of a database that we made."""
    try:
        require_our_schema(uri)
    except UserError:
        engine = sqlalchemy.create_engine(uri)
        utils._upgrade_db(engine)
        engine.dispose()


def _sqlite_file(uri: str) -> Path | None:
    return Path(sqlalchemy.make_url(uri).database or "") if uri.startswith("sqlite") else None
