"""Read the files that a sender names, and move files' bytes to and from a daemon, streamed."""

import os
import stat
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from http.client import HTTPResponse
from io import BytesIO
from typing import Any, BinaryIO
from urllib.parse import quote

from bus.base import file_names, wire
from bus.errors import Invalid, NoResponse

BLOCK = 2**20

Source = str | tuple[str, bytes]  # a path, the id of a file on the bus, or a name and its content
Response = AbstractContextManager[HTTPResponse]
Request = Callable[[str, str, Iterable[bytes], int], Response]  # method, path, body and its size


def open_file(path: str) -> BinaryIO:
    """Open a file to read. A FIFO does not block this."""
    return open(path, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK))


def attach(
    given: Sequence[Source],
    check: Callable[[list[tuple[str, int]]], object],
    store: Callable[[str, BinaryIO], str],
    opener: Callable[[str], BinaryIO] = open_file,
) -> list[str]:
    """`check` every name and size, then `store` the new files, and return every file's id."""
    new = [
        one for one in dict.fromkeys(given) if not (isinstance(one, str) and file_names.is_id(one))
    ]
    if not new:
        return [*map(_name, given)]
    sizes, ids = {}, {}
    for source in new:
        with _opened(source, opener) as stream:
            sizes[source] = stream.seek(0, os.SEEK_END)
    check([(file_names.clean(_name(one)), sizes.get(one, 0)) for one in given])
    for source in new:
        with _opened(source, opener) as stream:
            ids[source] = store(_name(source), stream)
    return [ids.get(one) or _name(one) for one in given]


def upload(request: Request, name: str, stream: BinaryIO) -> dict[str, Any]:
    """Send a seekable stream to the daemon, and return the file's description."""
    name, size = file_names.clean(name), stream.seek(0, os.SEEK_END)
    path = f"{wire.PREFIX}/upload?name={quote(name, safe='')}"
    with request("POST", path, blocks(stream, name, size), size) as response:
        return dict(wire.read(response))


def download(request: Request, id: str, name: str, size: int) -> Iterator[bytes]:
    """Yield a file's bytes from the daemon. Raises if they stop short."""
    with request("GET", f"{wire.PREFIX}/download/{quote(id, safe='')}", (), 0) as response:
        if response.status != 200:
            wire.read(response)
        while data := response.read(BLOCK):
            size -= len(data)
            yield data
    if size:
        raise NoResponse(f"The download of {name} was cut short.")


def _name(source: Source) -> str:
    return source if isinstance(source, str) else source[0]


@contextmanager
def _opened(path: Source, opener: Callable[[str], BinaryIO]) -> Iterator[BinaryIO]:
    if not isinstance(path, str):
        yield BytesIO(path[1])
        return
    with ExitStack() as stack:
        with _reading(path):
            stream = stack.enter_context(opener(path))
        if not stat.S_ISREG(os.fstat(stream.fileno()).st_mode):
            raise Invalid(f"{path} is not a regular file.")
        yield stream


def blocks(stream: BinaryIO, name: str, size: int) -> Iterator[bytes]:
    stream.seek(0)
    while size:
        with _reading(name):
            data = stream.read(min(size, BLOCK))
        if not data:
            raise Invalid(f"{name} shrank while it was being read.")
        size -= len(data)
        yield data


@contextmanager
def _reading(path: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise Invalid(f"{path} cannot be read: {error.strerror}.") from None
    except ValueError:
        raise Invalid(f"{path!r} is not a path.") from None
