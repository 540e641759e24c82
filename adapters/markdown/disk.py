"""Reads and writes task files, without a lock, in a folder that editors, agents and git share."""

import os
import stat
from pathlib import Path
from typing import NamedTuple

from adapters.markdown.task_file import BOM, TaskFile
from bus.base import files
from bus.errors import Invalid


class Stamp(NamedTuple):
    """The parts of a file's `stat` that change when it is saved."""

    saved_at: float  # ctime, as a copy can preserve mtime
    size: int
    inode: int
    mode: int


class FileChanged(Exception):
    """Someone has saved the file since it was read."""


def scan(folder: Path) -> dict[str, Stamp]:
    """Return the stamp of each Markdown file, skipping dot files, which are temporary."""
    names = (path for path in os.listdir(folder) if path.lower().endswith(".md"))  # noqa: PTH208
    stamps = {name: stamp(f"{folder}/{name}") for name in names if not name.startswith(".")}
    return {name: seen for name, seen in stamps.items() if seen}


def stamp(path: Path | str) -> Stamp | None:
    try:
        seen = os.lstat(path)
    except FileNotFoundError:
        return None
    return Stamp(seen.st_ctime, seen.st_size, seen.st_ino, seen.st_mode)


def read(path: Path, seen: Stamp, limit: int, *, known: bool) -> TaskFile | None:
    """Parse a task file. Return None for a README or the like: no task's name, no front matter."""
    if not stat.S_ISREG(seen.mode):
        raise Invalid("it is not a plain file")
    if not path.name.isprintable():
        raise Invalid("its name is not printable UTF-8")
    if seen.size > limit:
        raise Invalid(f"it is over {limit:,} bytes (limits.max_message_bytes)")
    try:
        text = path.read_bytes().decode()
    except UnicodeDecodeError:
        raise Invalid("it is not UTF-8 text") from None
    is_task = path.name.upper().startswith("TASK-") or text.lstrip(f"{BOM} \r\n").startswith("---")
    return TaskFile(text) if known or is_task else None


def write(path: Path, text: str, seen: Stamp | None) -> None:
    """Replace the file durably, as an old version left by a power cut would look like an edit."""
    with files.replacing(path, 0o666) as draft:
        files.write_durably(draft, text)
        if seen:
            draft.chmod(stat.S_IMODE(seen.mode))
        _require_unchanged(path, seen)
    files.sync_folder(path.parent)


def delete(path: Path, seen: Stamp | None) -> None:
    _require_unchanged(path, seen)
    path.unlink()


def _require_unchanged(path: Path, seen: Stamp | None) -> None:
    if stamp(path) != seen:
        raise FileChanged
