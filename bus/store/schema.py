"""Bring a database up to this release's format."""

import socket

from bus import settings
from bus.base.home import Home
from bus.errors import StoreError
from bus.store import formats
from bus.store.backend import Backend, Connection


def ensure_current(backend: Backend, connection: Connection, home: Home | None = None) -> None:
    """Migrate the database if it is empty or old. With `home`, back up an old one first."""
    if (version := formats.format_of(backend, connection)) == formats.VERSION:
        return
    if version and home:
        _refuse_older_daemons(backend, connection, home)
    from bus.store.migrating import migrate  # Alembic is slow to import, and seldom needed

    migrate(backend, connection, formats.VERSION, home.backups if home else None)


def _refuse_older_daemons(backend: Backend, connection: Connection, home: Home) -> None:
    """Raise if a daemon is using the old format, as it would fail on the new tables."""
    # The socket is tested, and not the lock, which a new daemon holds while it migrates.
    with socket.socket(socket.AF_UNIX) as probe:
        probe.settimeout(1)
        here = probe.connect_ex(str(home.socket)) == 0
    elsewhere = _other_live_hosts(backend, connection, home)
    if formats.format_of(backend, connection) == formats.VERSION:
        return  # a new daemon has migrated it meanwhile
    problem = f"{backend.name} needs an upgrade, but a daemon of an older release is running"
    if elsewhere:
        raise StoreError(
            f"{problem} on {', '.join(elsewhere)}. Stop the daemon on every host, upgrade "
            "Crossbus there, and then start them again."
        )
    if here:
        raise StoreError(f"{problem}. {home.how_to_restart()}")


def _other_live_hosts(backend: Backend, connection: Connection, home: Home) -> list[str]:
    if not (config := settings.load(home)).database_url:
        return []
    with backend.reading(connection) as now:
        beats = connection.execute("SELECT host, seen_at FROM dispatcher WHERE NOT stopped")
        return sorted(
            host
            for host, seen_at in beats.fetchall()
            if host != home.host and abs(now - seen_at) <= config.dispatcher.silent_after
        )
