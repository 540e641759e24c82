"""Automatic backups, taken before a database is migrated or replaced."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from bus.base.files import replacing, sync_folder
from bus.store.backend import Backend, Connection


def new_name(folder: Path, label: str) -> Path:
    folder.mkdir(mode=0o700, exist_ok=True)
    return folder / f"{label}-{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(2).hex()}.db"


@contextmanager
def automatic_backup(
    backend: Backend, connection: Connection, folder: Path, label: str
) -> Iterator[Path]:
    """Back up, under the write lock. If the block fails without committing, delete the copy."""
    with replacing(file := new_name(folder, label)) as draft:
        backend.backup(connection, draft)
    sync_folder(folder)
    try:
        yield file
    except Exception:
        if not backend.may_have_committed(connection):
            file.unlink()
        raise
