"""Issued ids and revoked tokens, recorded outside the database so a restore cannot undo them.

`ids.json` has the last id that each table issued, and `revoked.json` the revoked tokens' ids. Each
new connection is checked against them, however the database was replaced.
"""

import json
import os
import re
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from bus.base.files import save
from bus.base.home import Home
from bus.store.backend import Backend, Connection, Ids

# Syncing the ids at each commit would slow it, so they lag. A restore skips well past them.
RECORD_AFTER_ROWS = 100
RECORD_AFTER_SECONDS = 1.0
SKIP = 1_000
BLIND_SKIP = 100_000  # when the home has no record of what followed the backup

# Folders whose names contain ids. A home of format 0001 has no other record of them.
_FOLDERS = {"run": ("runs", r"(\d{1,15})-[0-9a-f]+"), "task": ("worktrees", r"t(\d{1,15})")}


class Ledger:
    def __init__(self, home: Home, backend: Backend) -> None:
        self._home = home
        self._backend = backend
        self._ids = home.path / "ids.json"
        self._revoked = home.path / "revoked.json"
        self._store = backend.key
        self._unrecorded = 0  # rows
        self._due_at = 0.0

    def count(self, connection: Connection, rows: int) -> None:
        """Note that a commit has added rows, and record the ids if that is due."""
        self._unrecorded += rows
        if self._unrecorded >= RECORD_AFTER_ROWS or time.monotonic() >= self._due_at:
            self._due_at = time.monotonic() + RECORD_AFTER_SECONDS
            self.flush(connection)

    def flush(self, connection: Connection) -> None:
        if self._unrecorded:
            self._unrecorded = 0
            self.record_ids(connection)

    def record_ids(self, connection: Connection) -> None:
        """Write the last ids to ids.json. Never raises, as the commit has already happened."""
        with suppress(*self._backend.errors):
            ids = _highest(self._backend.last_ids(connection), _read(self._ids))
            # In place, which needs no room on the disk and no sync.
            with os.fdopen(os.open(self._ids, os.O_WRONLY | os.O_CREAT, 0o600), "w") as file:
                file.write(json.dumps(ids).ljust(1024))

    def record_revoked(self, ids: Iterable[int]) -> None:
        """Record revoked tokens. Call it under the write lock, before committing that."""
        record = _read(self._revoked)
        record[self._store] = sorted({*record.get(self._store, ()), *ids})
        save(self._revoked, json.dumps(record))

    def check(self, connection: Connection) -> None:
        """Run `catch_up` if the database is older than the record, or new to this home."""
        backend, known = self._backend, _read(self._ids)
        revoked = _read(self._revoked).get(self._store)
        with backend.reading(connection):
            if (
                known
                and revoked is not None
                and not backend.is_backup(connection)
                and not _is_behind(backend.last_ids(connection), known)
                and _token_ids(connection).isdisjoint(revoked)
            ):
                return
        with backend.writing(connection, ()):
            self.catch_up(connection, restored=backend.is_backup(connection))
            backend.clear_backup_mark(connection)
        self.record_ids(connection)

    def catch_up(self, connection: Connection, *, restored: bool) -> None:
        """Skip ids that were already issued, and revoke tokens again. Needs the write lock."""
        ids = self._backend.last_ids(connection)
        self._revoke_again(connection, ids["token"], restored=restored)
        known = _read(self._ids)
        used = _highest(known, self._ids_of_folders())
        if restored or _is_behind(ids, used):
            blind = not known.get("event") or ids["event"] > known["event"] + SKIP
            skip = BLIND_SKIP if blind else SKIP
            skipped = {table: last + skip for table, last in _highest(ids, used).items()}
            self._backend.skip_ids(connection, skipped)

    def _revoke_again(self, connection: Connection, last: int, *, restored: bool) -> None:
        record, present = _read(self._revoked), _token_ids(connection)
        # A backup may be of any store that the home has had, but another bus has other tokens.
        stores = record if restored else record.keys() & {self._store}
        revoked = {id for store in stores for id in record[store]}
        if self._store not in record:  # the gaps in its ids are what was revoked before now
            revoked |= {*range(1, min(last, SKIP) + 1)} - present
        for id in revoked & present:
            connection.execute(f"DELETE FROM token WHERE id = {id}")
        self.record_revoked(revoked)

    def _ids_of_folders(self) -> Ids:
        ids = {}
        for table, (folder, pattern) in _FOLDERS.items():
            paths = (self._home.path / folder).glob("*")
            matches = (re.fullmatch(pattern, path.name) for path in paths)
            ids[table] = max((int(match[1]) for match in matches if match), default=0)
        return ids


def _read(file: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(file.read_bytes()))
    except (FileNotFoundError, ValueError):
        return {}


def _highest(one: Ids, other: Ids) -> Ids:
    return {table: max(one.get(table, 0), other.get(table, 0)) for table in one | other}


def _is_behind(ids: Ids, used: Ids) -> bool:
    return any(last < used.get(table, 0) for table, last in ids.items())


def _token_ids(connection: Connection) -> set[int]:
    return {id for (id,) in connection.execute("SELECT id FROM token").fetchall()}
