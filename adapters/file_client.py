"""Upload and download files for a `Client`: through the daemon, or else in this process.

A file is a dict with `id`, `name`, `media_type` and `size`. Bytes are streamed both ways.
"""

import json
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import asdict
from functools import partial
from http.client import HTTPConnection, HTTPException, HTTPResponse
from pathlib import Path
from typing import Any, BinaryIO

from adapters.client import ACTOR_HEADER, Client, connect
from bus.base import file_names, uploads, wire
from bus.errors import Busy, NoResponse, Unreachable

File = dict[str, Any]


def attach(
    client: Client, given: Sequence[str], opener: Callable[[str], BinaryIO] = uploads.open_file
) -> list[str]:
    """Upload the paths among `given`, and return every file's id. Checks all of them first."""
    return uploads.attach(
        given,
        check=lambda sizes: client.read("check_files", sizes=sizes),
        store=lambda name, stream: upload(client, name, stream)["id"],
        opener=opener,
    )


def upload(client: Client, name: str, stream: BinaryIO) -> File:
    """Store a seekable stream as a file, to be attached by its id."""
    try:
        return uploads.upload(partial(_request, client), name, stream)
    except (Unreachable, NoResponse, Busy):  # an upload that is never attached does no harm
        if client.url:
            raise
    store = client.store()
    from bus.core import caller, file_store

    size = stream.seek(0, os.SEEK_END)
    blocks = uploads.blocks(stream, name, size)
    return asdict(file_store.store(caller.Caller(store, client.actor), name, blocks, size))


def download(client: Client, file: File) -> Iterator[bytes]:
    """Yield a file's bytes. Raises if they stop short."""
    try:
        yield from uploads.download(
            partial(_request, client), file["id"], file["name"], file["size"]
        )
    except (Unreachable, Busy):
        if client.url:
            raise
        store = client.store()
        from bus.core import attachments, caller, file_store

        yield from file_store.read(caller.Caller(store, client.actor), attachments.File(**file))


def save(
    client: Client, files: Sequence[File], folder: Path, *, overwrite: bool = False
) -> list[Path]:
    """Write files into a folder, and return their paths."""
    contents = [(file["name"], download(client, file)) for file in files]
    return file_names.save(folder, contents, overwrite=overwrite)


@contextmanager
def _request(
    client: Client, method: str, path: str, body: Iterable[bytes], size: int
) -> Iterator[HTTPResponse]:
    headers = {"Content-Length": str(size)}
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
