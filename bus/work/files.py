"""Operations that describe files. Their bytes go by `core.file_store`."""

from collections.abc import Sequence
from dataclasses import dataclass

from bus.base.operation import operation
from bus.core import access, attachments, current, lookup
from bus.core.attachments import File
from bus.core.lookup import Ref
from bus.queue import outbox
from bus.store.transaction import Tx
from bus.work import allowances, assignments


@dataclass(slots=True)
class Files:
    id: int  # the message's
    files: list[File]
    response_files: list[File]


@dataclass(slots=True)
class OwnFolders:
    files: str
    out: str
    denied: list[str]  # the rules of `denied_tools`


@operation()
def files(tx: Tx, id: Ref) -> Files:
    """List a message's files and its answer's."""
    message = outbox.view(lookup.message(tx, id))
    return Files(message.id, message.files, message.response_files)


@operation()
def file(tx: Tx, id: str) -> File:
    """Describe a file, given its id."""
    return attachments.view(attachments.require(tx, id))


@operation()
def check_files(tx: Tx, sizes: Sequence[tuple[str, int]]) -> None:
    """Refuse files that one message could not carry, given each one's name and size."""
    attachments.check(tx.settings.limits, sizes)


@operation()
def own_folders(tx: Tx) -> OwnFolders | None:
    """Return BUS_FILES and BUS_OUT, to a worker that runs on this host."""
    run = current.own_run(tx) if access.is_unconfined(tx) else None
    if not run or run.host != tx.home.host:
        return None
    job = assignments.for_run(tx, run)
    files, out = job.folders(tx.home)
    return OwnFolders(str(files), str(out), allowances.denied(job))
