"""The stores that a soak runs on, and the room that they take."""

from contextlib import contextmanager

from tests.fakes import postgres


@contextmanager
def database(store):
    """The URL of an empty database on a real disk. SQLite needs none."""
    assert store in ("sqlite", "postgres"), f"The store is sqlite or postgres, and not {store}."
    if store == "sqlite":
        yield None
        return
    with postgres.Server(parent="/var/tmp") as server, server.database() as url:
        yield url


def megabytes(rig):
    if url := rig.database_url:
        postgres.sql(url, "VACUUM")  # autovacuum comes once a minute, which is too seldom to show
        [(size,)] = postgres.sql(url, "SELECT pg_database_size(current_database())")
        return {"database, MB": size / 2**20}
    files = {"database, MB": rig.home.database, "WAL, MB": rig.home.database.with_suffix(".db-wal")}
    return {name: file.stat().st_size / 2**20 for name, file in files.items()}
