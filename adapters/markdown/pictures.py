"""Reads the files in `TASK-001.attachments/`, where Kanban Pilot keeps a card's pictures."""

import os
import stat
import zlib
from collections.abc import Callable, Iterator, Mapping
from functools import lru_cache, partial
from pathlib import Path

from adapters.markdown import disk
from adapters.markdown.disk import Stamp
from bus.base import file_names
from bus.core import attachments, card_files, file_store
from bus.core.caller import Caller
from bus.errors import Invalid
from bus.store.models import FileRow

SUFFIX = ".attachments"
BLOCK = 2**20


def changes(
    caller: Caller,
    folder: Path,
    board_id: int,
    cards: Mapping[str, int | None],
    report: Callable[[str, Exception], None],
) -> Iterator[tuple[str, list[str]]]:
    """Store what is new. Yield each task file whose pictures changed, with all of their ids.

    `cards` has each task file's card, if it has one yet. `report` is told what cannot be read.
    """
    held = caller(card_files.added_by_caller, board_id)
    present = {path.name for path in folder.glob(f"*{SUFFIX}")}
    for name, id in cards.items():
        own, before = name[:-3] + SUFFIX, held.get(id or 0, [])
        if own not in present and not before:
            continue
        try:
            stamps = _scan(caller, folder / own) if own in present else {}
        except (Invalid, OSError) as error:
            report(own, error)
            continue
        ids = []
        for path, stamp in stamps.items():
            try:
                ids.append(_file_id(caller, path, stamp, before))
            except (Invalid, OSError) as error:
                report(f"{own}/{path.name}", error)
        if {*ids} != {row.id for row in before}:
            yield name, ids


def _scan(caller: Caller, folder: Path) -> dict[Path, Stamp]:
    if folder.is_symlink():
        raise Invalid("it is a link")
    paths = sorted(path for path in folder.iterdir() if not path.name.startswith("."))
    attachments.check(caller.store.settings.limits, [(path.name, 0) for path in paths])
    return {path: stamp for path in paths if (stamp := disk.stamp(path))}


def _file_id(caller: Caller, path: Path, stamp: Stamp, held: list[FileRow]) -> str:
    """Return the id of the card's copy of a file. Store one if it has none."""
    if not stat.S_ISREG(stamp.mode):
        raise Invalid("it is not a plain file")
    name = file_names.clean(path.name)
    for row in held:
        if (row.name, row.size) == (name, stamp.size) and row.checksum == _checksum(path, stamp):
            return row.id
    return file_store.store(caller, name, _blocks(path), stamp.size).id


@lru_cache(maxsize=10_000)
def _checksum(path: Path, _: Stamp) -> int:
    checksum = 0
    for data in _blocks(path):
        checksum = zlib.crc32(data, checksum)
    return checksum


def _blocks(path: Path) -> Iterator[bytes]:
    with os.fdopen(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as stream:
        yield from iter(partial(stream.read, BLOCK), b"")
