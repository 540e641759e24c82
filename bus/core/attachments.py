"""Which messages have which files, and so who may read one.

A message lists its files and its answer's as JSON, so showing it takes no query. Rows in
`attachment` hold each file that it uses. A file has no other readers, and goes with its last row.
"""

import json
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass

from bus.base import file_names
from bus.core import access
from bus.errors import Invalid, NotFound
from bus.settings.services import Limits
from bus.store.models import ATTACHMENT, FILE, OUTBOX, TASK, FileRow
from bus.store.rows import only
from bus.store.sql import arg, limited
from bus.store.transaction import Tx

_HOLDERS = limited(
    only(OUTBOX.select(), *access.MESSAGE_COLUMNS.keys())
    .join(ATTACHMENT)
    .where(ATTACHMENT.c.file_id == arg("file_id"))
    .order_by(ATTACHMENT.c.message_id.desc())
)
_CARDS = TASK.select().join(ATTACHMENT).where(ATTACHMENT.c.file_id == arg("file_id"))
_HELD = only(ATTACHMENT.select(), "file_id").where(ATTACHMENT.c.message_id == arg("message_id"))


@dataclass(frozen=True, slots=True)
class File:
    id: str
    name: str
    media_type: str
    size: int  # bytes


def view(row: FileRow) -> File:
    return File(row.id, row.name, row.media_type, row.size)


def load(column: str | None) -> list[File]:
    return [File(**fields) for fields in json.loads(column)] if column else []


def dump(files: Sequence[File]) -> str | None:
    return json.dumps([*map(asdict, files)], ensure_ascii=False) if files else None


def check(limits: Limits, sizes: Sequence[tuple[str, int]]) -> None:
    """Refuse too many files for one message, or one that is too large."""
    _check_count(limits, len(sizes))
    for name, size in sizes:
        if size > limits.max_file_bytes:
            raise Invalid(
                f"{file_names.clean(name)} is over limits.max_file_bytes, "
                f"which is {limits.max_file_bytes:,}."
            )


def require(tx: Tx, id: str) -> FileRow:
    """Return a file of a message or card that the caller may read, or one it has yet to send."""
    row = tx.get(FILE, id.strip().lower())
    if row and row.checksum is not None:
        is_own = (row.expires_at or 0) > tx.now and row.uploader == tx.actor.name
        if is_own or access.readable(tx, _HOLDERS, 1, file_id=row.id):
            return row
        if any(access.may_read_task(tx, card) for card in tx.all(_CARDS, file_id=row.id)):
            return row
    raise NotFound(f"There is no file {id[:80]!r}.")


def resolve(tx: Tx, ids: Sequence[str]) -> list[File]:
    """Return the files that the caller wants to attach to one message, each once."""
    _check_count(tx.settings.limits, len(ids))
    return [*dict.fromkeys(view(require(tx, id)) for id in ids)]


def hold(tx: Tx, message_id: int, files: Iterable[File]) -> None:
    """Keep files for as long as a message, and let its readers read them."""
    for id in sorted({file.id for file in files} - {*tx.values(_HELD, message_id=message_id)}):
        tx.append(ATTACHMENT, message_id=message_id, file_id=id)
        tx.update(FILE, id, expires_at=None)


def are_same(tx: Tx, files: Sequence[File], ids: Sequence[str]) -> bool:
    """Whether `ids` are those files, or uploads of them made for a repeated send."""
    old = (tx.require(FILE, file.id) for file in files)
    new = (tx.require(FILE, file.id) for file in resolve(tx, ids))
    return [*map(_fingerprint, old)] == [*map(_fingerprint, new)]


def _fingerprint(row: FileRow) -> object:
    return row.name, row.size, row.checksum


def _check_count(limits: Limits, count: int) -> None:
    if count > limits.max_files:
        raise Invalid(f"That is {count:,} files; limits.max_files is {limits.max_files:,}.")
