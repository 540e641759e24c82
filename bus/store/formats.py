"""A database's format: the number of its last migration."""

from bus.errors import StoreError
from bus.store.backend import Backend, Connection

VERSION = "0009"  # of the newest migration
FTS_TABLES = "search_fts"  # begins the names of SQLite's full-text index, which triggers fill


def format_of(backend: Backend, connection: Connection) -> str | None:
    """Return the format, or None if empty. Raises for a newer or another program's database."""
    tables = backend.tables(connection)
    if not tables:
        return None
    ours = {"alembic_version", "outbox"} <= tables
    rows = connection.execute("SELECT version_num FROM alembic_version").fetchall() if ours else []
    if not rows:
        raise StoreError(f"{backend.name} holds another program's tables, so it was left alone.")
    version = str(rows[0][0])
    if not version.isdigit() or version > VERSION:
        raise StoreError(
            f"{backend.name} was written by a newer Crossbus (format {version}; this release "
            f"reads up to {VERSION}), so it was left alone. Upgrade Crossbus."
        )
    return version
