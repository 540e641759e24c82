"""Bringing a database up to this release's tables."""

from pathlib import Path

from bus.errors import StoreError
from bus.store.backend import Backend, Connection

VERSION = "0002"  # of the newest migration


def ensure_current(backend: Backend, connection: Connection) -> None:
    version = _version(backend, connection)
    if version != VERSION:
        if version is None:
            backend.prepare(connection)
        _migrate(backend, connection)


def _version(backend: Backend, connection: Connection) -> str | None:
    tables = backend.tables(connection)
    if not tables:
        return None
    stamps = "alembic_version" in tables and "outbox" in tables
    rows = (
        connection.execute("SELECT version_num FROM alembic_version").fetchall() if stamps else []
    )
    if not rows:
        raise StoreError(f"{backend.name} holds another program's tables, so it was left alone.")
    version = str(rows[0][0])
    if not version.isdigit() or version > VERSION:
        raise StoreError(
            f"{backend.name} was written by a newer Crossbus (format {version}; this release "
            f"reads up to {VERSION}), so it was left alone. Upgrade Crossbus."
        )
    return version


def _migrate(backend: Backend, connection: Connection) -> None:
    from alembic import command  # slow to import, and seldom needed
    from alembic.config import Config

    config = Config()
    folder = str(Path(__file__).with_name("migrations"))
    config.set_main_option("script_location", folder.replace("%", "%%"))
    # Connecting rolls back, so it comes before the lock. Alembic reads the version again under it.
    with backend.engine(connection).connect() as wrapped, backend.writing(connection, ()):
        wrapped.begin()
        config.attributes["connection"] = wrapped
        command.upgrade(config, "head")
