"""Write, read and delete files' bytes, in transactions so short that other writers barely wait."""

import mimetypes
import zlib
from collections.abc import Iterable, Iterator
from pathlib import PurePath

from sqlalchemy import func, select

from bus.base import file_names
from bus.base.operation import Who, reading, unpublished
from bus.core import attachments
from bus.core.attachments import File
from bus.core.caller import Caller
from bus.errors import NotFound
from bus.store.models import ATTACHMENT, CHUNK, FILE
from bus.store.sql import arg
from bus.store.transaction import Tx

CHUNK_BYTES = 2**18  # in a row
BATCH_BYTES = 2**21  # in a transaction
UNSENT_LIFETIME = 86400

_OF_FILE = CHUNK.c.file_id == arg("id")
_BATCH = (
    select(CHUNK.c.start)
    .where(_OF_FILE, CHUNK.c.start >= arg("start"))
    .order_by(CHUNK.c.start)
    .limit(BATCH_BYTES // CHUNK_BYTES)
)
_READ = _BATCH.with_only_columns(CHUNK.c.data)
_DELETE = CHUNK.delete().where(_OF_FILE, CHUNK.c.start.in_(_BATCH.correlate(None)))
_UNUSED = select(FILE.c.id).where(
    func.coalesce(FILE.c.expires_at, 0) < arg("now"),
    ~select(ATTACHMENT.c.id).where(ATTACHMENT.c.file_id == FILE.c.id).exists(),
)
_IF_UNUSED = _UNUSED.where(FILE.c.id == arg("id"))


class Upload:
    """A file that is being stored. `size`, if it is known, lets a large one be refused at once."""

    def __init__(self, caller: Caller, name: str, size: int = 0) -> None:
        self._caller = caller
        self._id = file_names.new_id()
        self._name = file_names.clean(name)
        self._buffer = bytearray()
        self._stored = self._checksum = 0
        self._check(size)

    def add(self, data: bytes) -> bool:
        """Take more bytes, without blocking. Return whether it is time to `flush`."""
        self._buffer += data
        self._check(self._stored + len(self._buffer))
        return len(self._buffer) >= BATCH_BYTES

    def flush(self, *, last: bool = False) -> File:
        """Store the bytes that were added. After the `last`, the file can be attached."""
        while True:
            data = bytes(memoryview(self._buffer)[:BATCH_BYTES])
            del self._buffer[:BATCH_BYTES]
            self._stored += len(data)
            self._checksum = zlib.crc32(data, self._checksum)
            file = File(self._id, self._name, media_type(self._name), self._stored)
            self._caller(_write, file, data, self._checksum if last and not self._buffer else None)
            if len(self._buffer) < (1 if last else BATCH_BYTES):
                return file

    def _check(self, size: int) -> None:
        attachments.check(self._caller.store.settings.limits, [(self._name, size)])


def store(caller: Caller, name: str, chunks: Iterable[bytes], size: int = 0) -> File:
    """Store a file as the caller's. It is deleted unless it is attached within a day."""
    upload = Upload(caller, name, size)
    for data in chunks:
        if upload.add(data):
            upload.flush()
    return upload.flush(last=True)


def read(caller: Caller, file: File) -> Iterator[bytes]:
    """Yield a file's bytes. Each transaction checks that the caller may still read it."""
    start = 0
    while start < file.size:
        for data in caller(read_batch, file.id, start):
            start += len(data)
            yield data


@unpublished(writes=False, who=Who.BOTS)
def read_batch(tx: Tx, id: str, start: int) -> list[bytes]:
    if not (chunks := tx.values(_READ, id=attachments.require(tx, id).id, start=start)):
        raise NotFound(f"The rest of file {id} is missing.")
    return chunks


def media_type(name: str) -> str:
    """Guess a type from the last suffix alone, so that `a.tar.gz` does not pass for a tar file."""
    return mimetypes.guess_type(f"a{PurePath(name).suffix}")[0] or "application/octet-stream"


@unpublished(writes=True, who=Who.BOTS, team=True)
def _write(tx: Tx, file: File, data: bytes, checksum: int | None) -> None:
    start = file.size - len(data)
    state = {"size": file.size, "checksum": checksum, "expires_at": tx.now + UNSENT_LIFETIME}
    if not start:
        names = {"name": file.name, "media_type": file.media_type, "uploader": tx.actor.name}
        tx.append(FILE, id=file.id, **names, **state)
    elif (row := tx.get(FILE, file.id)) and row.expires_at and row.size == start:
        tx.update(FILE, file.id, **state)
    else:
        raise NotFound(f"The start of {file.name} is no longer on the bus. Send it again.")
    for at in range(0, len(data), CHUNK_BYTES):
        tx.append(CHUNK, file_id=file.id, start=start + at, data=data[at : at + CHUNK_BYTES])


@reading
def unused(tx: Tx, now: float) -> list[str]:
    """Return the files whose messages have all been deleted, or that were never sent."""
    return tx.values(_UNUSED, now=now)


def delete_some(tx: Tx, id: str, now: float) -> bool:
    """Delete part of an unused file. Return whether there may be more."""
    if not tx.value(_IF_UNUSED, id=id, now=now):
        return False
    if tx.run(_DELETE, id=id, start=0) == BATCH_BYTES // CHUNK_BYTES:
        tx.update(FILE, id, checksum=None, expires_at=None)  # so that nobody attaches the rest
        return True
    tx.delete(FILE, id)
    return False
