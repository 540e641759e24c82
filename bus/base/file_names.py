"""The names and ids of attached files, and writing such a file into a folder."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import count
from pathlib import Path

from bus.base.files import replacing
from bus.errors import Refused

LONGEST_NAME = 200  # bytes, which leaves room for a number in any file system's 255
LONGEST_SUFFIX = 10

_ID = re.compile("file-[0-9a-f]{16}")


def new_id() -> str:
    return f"file-{os.urandom(8).hex()}"


def is_id(text: str) -> bool:
    return bool(_ID.fullmatch(text))


def clean(name: str) -> str:
    """Reduce a name to one printable part of a path."""
    last = re.split(r"[/\\]", name[-4096:])[-1]
    name = "".join(one if one.isprintable() else "_" for one in last).strip()
    stem, suffix = _split(name if name.strip(".") else "file")
    room = LONGEST_NAME - len(suffix.encode())
    return stem.encode()[:room].decode(errors="ignore") + suffix


def distinct(names: Iterable[str], taken: Iterable[str] = ()) -> list[str]:
    """Clean the names and number the repeats, in any letter case, as some disks ignore it."""
    used = {name.casefold() for name in taken}
    found = []
    for name in names:
        found.append(next(one for one in _numbered(clean(name)) if one.casefold() not in used))
        used.add(found[-1].casefold())
    return found


def save(
    folder: Path, files: Sequence[tuple[str, Iterable[bytes]]], *, overwrite: bool = False
) -> list[Path]:
    """Write each name's bytes into a folder, and return the paths. If one is taken, write none."""
    paths = [folder / name for name in distinct(name for name, _ in files)]
    if not overwrite and (taken := next(filter(os.path.lexists, paths), None)):
        raise Refused(f"{taken} exists already, so nothing was saved.")
    for path, (_, chunks) in zip(paths, files, strict=True):
        try:
            folder.mkdir(parents=True, exist_ok=True)
            write(path, chunks, overwrite=overwrite)
        except OSError as error:
            raise Refused(f"{path} cannot be written: {error.strerror}.") from None
    return paths


def write(path: Path, chunks: Iterable[bytes], *, overwrite: bool = False) -> None:
    """Write a file whole or not at all. A link at `path` is never followed."""
    with replacing(path, 0o666) as draft:
        with draft.open("wb") as stream:
            stream.writelines(chunks)
        if not overwrite:
            path.touch(exist_ok=False)


def _numbered(name: str) -> Iterator[str]:
    yield name
    stem, suffix = _split(name)
    yield from (f"{stem}-{number}{suffix}" for number in count(2))


def _split(name: str) -> tuple[str, str]:
    suffix = Path(name).suffix
    return (name.removesuffix(suffix), suffix) if len(suffix) <= LONGEST_SUFFIX else (name, "")
