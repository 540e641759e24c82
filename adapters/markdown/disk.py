"""Reading and writing a folder that editors, agents and git write to as well, with no lock."""

import os
import stat
from pathlib import Path
from typing import NamedTuple

from adapters.markdown.task_file import BOM, TaskFile
from bus.base import files
from bus.errors import Invalid


class Stamp(NamedTuple):
    """Differs once a file has been saved again."""

    saved_at: float  # its ctime, which unlike its mtime no copy carries over
    size: int
    inode: int
    mode: int


class Overtaken(Exception):
    """Someone has saved the file since it was read."""


def scan(folder: Path) -> dict[str, Stamp]:
    """Dot files are editors' scratch, and ours."""
    names = (path for path in os.listdir(folder) if path.lower().endswith(".md"))  # noqa: PTH208
    stamps = {name: stamp(f"{folder}/{name}") for name in names if not name.startswith(".")}
    return {name: found for name, found in stamps.items() if found}


def stamp(path: Path | str) -> Stamp | None:
    try:
        found = os.lstat(path)
    except FileNotFoundError:
        return None
    return Stamp(found.st_ctime, found.st_size, found.st_ino, found.st_mode)


def read(path: Path, found: Stamp, limit: int, *, known: bool) -> TaskFile | None:
    """None for a README or the like: neither named as a task nor with front matter."""
    if not stat.S_ISREG(found.mode):
        raise Invalid("it is not a plain file")
    if not path.name.isprintable():
        raise Invalid("its name is not printable UTF-8")
    if found.size > limit:
        raise Invalid(f"it is over {limit:,} bytes (limits.max_message_bytes)")
    try:
        text = path.read_bytes().decode()
    except UnicodeDecodeError:
        raise Invalid("it is not UTF-8 text") from None
    is_task = path.name.upper().startswith("TASK-") or text.lstrip(f"{BOM} \r\n").startswith("---")
    return TaskFile(text) if known or is_task else None


def write(path: Path, text: str, found: Stamp | None) -> None:
    """Durably, since an old version after a power cut would pass for an edit."""
    with files.replacing(path, 0o666) as draft:
        files.write_durably(draft, text)
        if found:
            draft.chmod(stat.S_IMODE(found.mode))
        _require_unchanged(path, found)
    files.sync_folder(path.parent)


def delete(path: Path, found: Stamp | None) -> None:
    _require_unchanged(path, found)
    path.unlink()


def _require_unchanged(path: Path, found: Stamp | None) -> None:
    if stamp(path) != found:
        raise Overtaken
