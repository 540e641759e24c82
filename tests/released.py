"""A home as the first release left it, in format 0001, with a row in every table."""

from contextlib import closing
from pathlib import Path

from bus.store import engine, transfer
from bus.store.migrating import migrate
from bus.store.sqlite import Sqlite
from bus.store.transfer import Database
from dispatcher.process import boot_id

FIXTURE = Path(__file__).with_name("fixtures") / "format-0001"
TOKEN = "bus_example"  # alice's


def lay_out(rig, webhook_port, url=None):
    """Put the home and its project in the rig's folder. `url` is of an empty PostgreSQL database."""

    def filled(file):
        text = file.read_text().replace("@FOLDER@", str(rig.folder))
        return text.replace("@BOOT@", boot_id()).replace("@PORT@", str(webhook_port))

    for file in (file for file in FIXTURE.glob("*/**/*") if file.is_file()):
        target = rig.folder / file.relative_to(FIXTURE)
        target.parent.mkdir(parents=True, exist_ok=True)
        target.write_text(filled(file))
    rig.database_url = url
    rig.configure(rig.home.config.read_text())
    sqlite = Sqlite(rig.home)
    with closing(sqlite.connect()) as connection:
        sqlite.prepare(connection)
        connection.executescript("PRAGMA foreign_keys = OFF;" + filled(FIXTURE / "bus.sql"))
        if url:
            _copy_to(engine.postgres(url), Database(sqlite, connection))
    if url:
        rig.home.database.unlink()
    return rig


def _copy_to(server, old):
    with closing(server.connect()) as connection:
        migrate(server, connection, "0001")
        new, tables = Database(server, connection), old.reflect()
        with new.writing():
            transfer.copy(old, new, tables)
