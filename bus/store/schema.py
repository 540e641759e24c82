"""Bringing a database up to this release's tables."""

from pathlib import Path

from bus.store import formats
from bus.store.backend import Backend, Connection


def ensure_current(backend: Backend, connection: Connection, backups: Path | None = None) -> None:
    """Migrate the database if it is new or old. An old one is first copied into `backups`."""
    if formats.format_of(backend, connection) != formats.VERSION:
        from bus.store.migrating import migrate  # Alembic is slow to import, and seldom needed

        migrate(backend, connection, formats.VERSION, backups)
