"""Atomic, durable file writes. Cheap to import, for hooks."""

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

PRIVATE = 0o600


def save(file: Path, text: str, *, private: bool = False) -> None:
    """Replace a file durably. A new file is private; an old one keeps its mode unless `private`."""
    target = file.resolve()  # a link into someone's dotfiles stays a link
    with replacing(target) as draft:
        write_durably(draft, text)
        if target.exists() and not private:
            draft.chmod(stat.S_IMODE(target.stat().st_mode))
    sync_folder(target.parent)


@contextmanager
def replacing(file: Path, mode: int = PRIVATE) -> Iterator[Path]:
    """Yield an empty temporary file, which replaces `file` unless the block raises."""
    draft = file.with_name(f".bus-{os.urandom(4).hex()}.tmp")
    draft.touch(mode)
    try:
        yield draft
        draft.replace(file)
    finally:
        draft.unlink(missing_ok=True)


def write_durably(file: Path, text: str) -> None:
    with file.open("wb") as stream:
        stream.write(text.encode())
        stream.flush()
        os.fsync(stream.fileno())


def inode(file: Path | str) -> int:
    """Return a file's inode number, or 0 if it is missing."""
    try:
        return os.stat(file).st_ino  # noqa: PTH116
    except FileNotFoundError:
        return 0


def sync_folder(folder: Path) -> None:
    """Sync a folder, so that a new name in it survives a power cut."""
    with suppress(OSError):  # some file systems cannot
        handle = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(handle)
        finally:
            os.close(handle)
