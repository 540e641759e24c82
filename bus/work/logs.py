"""Read a worker's output, and copy its end to the database for other hosts."""

import codecs
import os
from dataclasses import dataclass
from pathlib import Path

from bus.base.operation import Who, operation
from bus.core import current, hosts, lookup
from bus.core.lookup import Ref
from bus.errors import NotFound
from bus.store.models import LOG, LogRow, RunRow
from bus.store.rows import only
from bus.store.sql import arg
from bus.store.transaction import Tx

MAX_CHUNK = 2**20
SHARED_TAIL = 2**18  # bytes of each stream that other hosts can read

_SIZES = only(LOG.select(), "stdout_size", "stderr_size").where(LOG.c.id == arg("id"))


@dataclass(frozen=True, slots=True)
class Chunk:
    text: str
    next: int  # the offset to read from next
    size: int


@dataclass(frozen=True, slots=True)
class Log:
    run: int
    live: bool
    stdout: Chunk
    stderr: Chunk


@operation(who=Who.LOCAL)
def logs(tx: Tx, id: Ref, run: int | None = None, stdout_at: int = 0, stderr_at: int = 0) -> Log:
    """Read the output of a task's last run, or of `run`. A negative offset counts from the end."""
    runs = tx.all(lookup.RUNS, task_id=lookup.task(tx, id).id)
    spawned = [row for row in runs if row.host and run in (None, row.id)]
    if lookup.is_message_id(id):
        spawned = [row for row in spawned if row.message_id == lookup.number(id)]
    if not spawned:
        which = f" as run {run}" if run else ""
        raise NotFound(f"No worker has run {id}{which}, so it has no log.")
    row = spawned[-1]
    folder, shared = tx.home.run_folder(current.run_token(row)), tx.get(LOG, row.id)
    if row.outcome and not folder.exists() and not shared:
        local = not row.host or hosts.is_local(tx, row.host)
        fate = "has been" if local else f"is only on {row.host}, or has been"
        raise NotFound(f"The log of run {row.id} {fate} cleaned away (maintenance.keep_logs).")
    stdout = _chunk(folder / "stdout", shared, row, stdout_at)
    stderr = _chunk(folder / "stderr", shared, row, stderr_at)
    return Log(row.id, not row.outcome, stdout, stderr)


def share(tx: Tx, token: str) -> None:
    """Copy the end of a run's output into the database for other hosts, if it has grown."""
    if hosts.is_single_host(tx) or not (run := current.run_by_token(tx, token)):
        return
    folder = tx.home.run_folder(token)
    stdout, _, stdout_size = _read(folder / "stdout", -SHARED_TAIL)
    stderr, _, stderr_size = _read(folder / "stderr", -SHARED_TAIL)
    sizes = {"stdout_size": stdout_size, "stderr_size": stderr_size}
    if not (saved := tx.one(_SIZES, id=run.id)):
        tx.append(LOG, id=run.id, stdout=stdout, stderr=stderr, saved_at=tx.now, **sizes)
    elif (saved.stdout_size, saved.stderr_size) != (stdout_size, stderr_size):
        tx.update(LOG, run.id, stdout=stdout, stderr=stderr, saved_at=tx.now, **sizes)


def _chunk(file: Path, shared: LogRow | None, run: RunRow, offset: int) -> Chunk:
    gap = ""
    if shared and not file.exists():
        tail, size = bytes(getattr(shared, file.name)), getattr(shared, f"{file.name}_size")
        wanted = min(offset, size) if offset >= 0 else max(size + offset, 0)
        start = max(wanted, size - len(tail))
        data = tail[start - (size - len(tail)) :]
        if start > wanted:
            gap = f"[{start - wanted:,} bytes here can be read only on {run.host}]\n"
    else:
        data, start, size = _read(file, offset)
    # A chunk may end inside a character, which is then left for the next chunk.
    decoder = codecs.getincrementaldecoder("utf-8")("replace")
    text = gap + decoder.decode(data, final=bool(run.outcome) and start + len(data) >= size)
    return Chunk(text, start + len(data) - len(decoder.getstate()[0]), size)


def _read(file: Path, offset: int) -> tuple[bytes, int, int]:
    """Return the bytes at an offset, their position, and the file's size."""
    try:
        with file.open("rb") as stream:
            size = os.fstat(stream.fileno()).st_size
            start = stream.seek(min(offset, size) if offset >= 0 else max(size + offset, 0))
            return stream.read(min(MAX_CHUNK, size - start)), start, size
    except FileNotFoundError:
        return b"", 0, 0
