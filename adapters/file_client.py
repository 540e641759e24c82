"""Upload and download files for a `Client`: through the daemon, or else in this process.

A file is a dict with `id`, `name`, `media_type` and `size`. Bytes are streamed both ways.
"""

import json
import os
import stat
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import asdict
from http.client import HTTPConnection, HTTPException, HTTPResponse
from pathlib import Path
from typing import Any, BinaryIO
from urllib.parse import quote

from adapters.client import ACTOR_HEADER, Client, connect
from bus.base import file_names, wire
from bus.errors import Busy, Invalid, NoResponse, Unreachable

BLOCK = 2**20

File = dict[str, Any]


def open_file(path: str) -> BinaryIO:
    """Open a file to read. A FIFO does not block this."""
    return open(path, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK))


def attach(
    client: Client, given: Sequence[str], opener: Callable[[str], BinaryIO] = open_file
) -> list[str]:
    """Upload the paths among `given`, and return every file's id. Checks all of them first."""
    if not (paths := [one for one in dict.fromkeys(given) if not file_names.is_id(one)]):
        return list(given)
    sizes = {}
    for path in paths:
        with _opened(path, opener) as stream:
            sizes[path] = os.fstat(stream.fileno()).st_size
    client.read("check_files", sizes=[(file_names.clean(one), sizes.get(one, 0)) for one in given])
    ids = {}
    for path in paths:
        with _opened(path, opener) as stream:
            ids[path] = upload(client, path, stream)["id"]
    return [ids.get(one, one) for one in given]


def upload(client: Client, name: str, stream: BinaryIO) -> File:
    """Store a seekable stream as a file, to be attached by its id."""
    name, size = file_names.clean(name), stream.seek(0, os.SEEK_END)
    path = f"upload?name={quote(name, safe='')}"
    try:
        with _request(client, "POST", path, _blocks(stream, name, size), size) as response:
            return dict(wire.read(response))
    except (Unreachable, NoResponse, Busy):  # an upload that is never attached does no harm
        if client.url:
            raise
    store = client.store()
    from bus.core import caller, file_store

    blocks = _blocks(stream, name, size)
    return asdict(file_store.store(caller.Caller(store, client.actor), name, blocks, size))


def download(client: Client, file: File) -> Iterator[bytes]:
    """Yield a file's bytes. Raises if they stop short."""
    left = file["size"]
    try:
        with _request(client, "GET", f"download/{quote(file['id'], safe='')}") as response:
            if response.status != 200:
                wire.read(response)
            while data := response.read(BLOCK):
                left -= len(data)
                yield data
    except (Unreachable, Busy):
        if client.url:
            raise
        store = client.store()
        from bus.core import attachments, caller, file_store

        yield from file_store.read(caller.Caller(store, client.actor), attachments.File(**file))
    else:
        if left:
            raise NoResponse(f"The download of {file['name']} was cut short.")


def save(
    client: Client, files: Sequence[File], folder: Path, *, overwrite: bool = False
) -> list[Path]:
    """Write files into a folder, and return their paths."""
    contents = [(file["name"], download(client, file)) for file in files]
    return file_names.save(folder, contents, overwrite=overwrite)


@contextmanager
def _request(
    client: Client, method: str, path: str, body: Iterable[bytes] = (), size: int = 0
) -> Iterator[HTTPResponse]:
    path, headers = f"{wire.PREFIX}/{path}", {"Content-Length": str(size)}
    if client.url:
        headers["Bus-Run"] = os.environ.get("BUS_RUN", "")
        with client.server.open(method, path, body, headers) as response:
            yield response
        return
    headers[ACTOR_HEADER] = json.dumps(client.actor._asdict())
    with closing(HTTPConnection("bus")) as connection:
        connection.sock = connect(client.home, client.home.socket, wire.WRITE_TIMEOUT)
        try:
            with suppress(ConnectionError):  # the daemon may answer without reading to the end
                connection.request(method, path, body, headers)
            yield connection.getresponse()
        except (OSError, HTTPException):
            raise NoResponse(wire.NO_ANSWER) from None


@contextmanager
def _opened(path: str, opener: Callable[[str], BinaryIO]) -> Iterator[BinaryIO]:
    with ExitStack() as stack:
        with _reading(path):
            stream = stack.enter_context(opener(path))
        if not stat.S_ISREG(os.fstat(stream.fileno()).st_mode):
            raise Invalid(f"{path} is not a regular file.")
        yield stream


def _blocks(stream: BinaryIO, name: str, size: int) -> Iterator[bytes]:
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
