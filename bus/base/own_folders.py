"""Open a file for an agent, only if it lies in one of that agent's own folders.

The bus runs outside the agent's sandbox, so it must not read what a link or a `..` leads to.
"""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import BinaryIO

from bus.errors import Forbidden

_PASS_THROUGH = getattr(os, "O_PATH", os.O_RDONLY) | os.O_DIRECTORY | os.O_NOFOLLOW


def open_within(path: str, folders: Sequence[Path], home: Path) -> BinaryIO:
    """Open a path, which if relative starts from the first folder. `home` is the bus's own."""
    real = Path(os.path.realpath(folders[0] / path)) if folders else None
    if not real or not any(_holds(folder.resolve(), real, home) for folder in folders):
        where = " or ".join(map(str, folders))
        raise Forbidden(f"{path[:200]} is not in your own folders. Copy it to {where} first.")
    return open_without_links(real)


def open_without_links(path: Path) -> BinaryIO:
    """Open an absolute path that has no links. Fails if a part has just been swapped for one."""
    folder = os.open(path.anchor, _PASS_THROUGH)
    try:
        for part in path.parts[1:-1]:
            folder, parent = os.open(part, _PASS_THROUGH, dir_fd=folder), folder
            os.close(parent)
        safely = os.O_NOFOLLOW | os.O_NONBLOCK  # a FIFO must not block it
        return open(
            path.name, "rb", opener=lambda name, flags: os.open(name, flags | safely, dir_fd=folder)
        )
    finally:
        os.close(folder)


def _holds(folder: Path, path: Path, home: Path) -> bool:
    """Whether a file is a folder's own. One that has the user's home does not own its secrets."""
    if not path.is_relative_to(folder) or folder == folder.parent:
        return False
    if path.is_relative_to(home) and home.is_relative_to(folder):
        return False
    is_hidden = any(part.startswith(".") for part in path.relative_to(folder).parts)
    return not (is_hidden and Path.home().resolve().is_relative_to(folder))
