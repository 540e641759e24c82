"""Read a worker's output and an agent's transcript, and copy their ends to the database for other hosts."""

import codecs
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from bus.base import transcript
from bus.base.operation import Who, operation, reading
from bus.base.states import Outcome
from bus.base.transcript import Entry
from bus.core import access, current, hosts, lookup
from bus.core.lookup import Ref
from bus.errors import NotFound
from bus.store.models import LOG, OUTBOX, RUN, LogRow, RunRow, TaskRow
from bus.store.rows import only
from bus.store.sql import arg
from bus.store.transaction import Tx

MAX_CHUNK = 2**20
SHARED_TAIL = 2**18  # bytes of each stream that other hosts can read
STEP_TAIL = 2**15  # bytes of a transcript that are searched for the current step

_STREAMS = "stdout", "stderr", transcript.FILE
_SUMMARY = only(LOG.select(), "step", *(f"{name}_size" for name in _STREAMS)).where(
    LOG.c.id == arg("id")
)


@dataclass(frozen=True, slots=True)
class Chunk:
    text: str
    next: int  # the offset to read from next
    size: int


@dataclass(frozen=True, slots=True)
class Transcript:
    entries: list[Entry]
    next: int
    size: int


@dataclass(frozen=True, slots=True)
class Log:
    run: int
    live: bool
    stdout: Chunk
    stderr: Chunk
    transcript: Transcript | None = None


class _Part(NamedTuple):
    data: bytes
    start: int
    size: int  # of the whole stream
    gap: str = ""  # says how much was skipped to reach `start`


@operation(who=Who.LOCAL)
def logs(
    tx: Tx,
    id: Ref,
    run: int | None = None,
    stdout_at: int = 0,
    stderr_at: int = 0,
    transcript_at: int | None = None,
) -> Log:
    """Read the output of a task's last run, or of `run`. A negative offset counts from the end.

    With `transcript_at`, an agent's run gives what it said and did, in place of its output.
    """
    row = _find_run(tx, id, run)
    if not row.host:  # a handler's, whose traceback is in its error
        error = f"{row.error}\n".encode()
        unread = _Part(error[(start := _position(stderr_at, len(error))) :], start, len(error))
        return Log(row.id, False, Chunk("", 0, 0), _chunk(unread, final=True))
    folder, live = tx.home.run_folder(current.run_token(row)), not row.outcome
    shared = None if folder.exists() else tx.get(LOG, row.id)
    if row.outcome and not folder.exists() and not shared:
        local = not row.host or hosts.is_local(tx, row.host)
        fate = "has been" if local else f"is only on {row.host}, or has been"
        raise NotFound(f"The log of run {row.id} {fate} cleaned away (maintenance.keep_logs).")

    def read(name: str, offset: int) -> _Part:
        return _read_shared(shared, name, offset, row) if shared else _read(folder / name, offset)

    has_transcript = (
        shared.transcript is not None if shared else (folder / transcript.FILE).exists()
    )
    if has_transcript and transcript_at is not None:
        empty = Chunk("", 0, 0)
        return Log(row.id, live, empty, empty, _transcript(read(transcript.FILE, transcript_at)))
    stdout = _chunk(read("stdout", stdout_at), final=not live)
    return Log(row.id, live, stdout, _chunk(read("stderr", stderr_at), final=not live))


def step(tx: Tx, task: TaskRow) -> str | None:
    """Return what a task's running agent is doing, if the caller may read that."""
    run = tx.get(RUN, task.run_id)
    return _step(tx, run) if run and access.may_read_task(tx, task) else None


@reading
def steps(tx: Tx) -> list[str | None]:
    """Return the step of each running agent. They change with no event, so must be polled."""
    return [_step(tx, run) for run in tx.all(current.LIVE_RUNS) if run.agent]


def share(tx: Tx, token: str) -> None:
    """Copy the end of a run's output into the database for other hosts, if it has grown."""
    if hosts.is_single_host(tx) or not (run := current.run_by_token(tx, token)):
        return
    folder, saved = tx.home.run_folder(token), tx.one(_SUMMARY, id=run.id)
    values: dict[str, Any] = {}
    for name in _STREAMS:
        tail = _read(folder / name, -SHARED_TAIL)
        if not saved or tail.size != getattr(saved, f"{name}_size"):
            values |= {name: tail.data, f"{name}_size": tail.size}
    if values:
        if not (folder / transcript.FILE).exists():
            values[transcript.FILE] = None
        values |= {"step": _step(tx, run), "saved_at": tx.now}
        if saved:
            tx.update(LOG, run.id, **values)
        else:
            tx.append(LOG, id=run.id, **values)


def _find_run(tx: Tx, id: Ref, run: int | None) -> RunRow:
    task = lookup.task(tx, id)
    rows = [row for row in tx.all(lookup.RUNS, task_id=task.id) if run in (None, row.id)]
    rows = [row for row in rows if row.host or row.outcome == Outcome.FAILED]
    if lookup.is_message_id(id):
        message = lookup.message(tx, id)
        rows = [row for row in rows if row.message_id == (message.joined or message.id)]
    if not access.may_read_task(tx, task):
        rows = [row for row in rows if access.may_read(tx, tx.require(OUTBOX, row.message_id))]
    if not rows:
        which = f" as run {run}" if run else ""
        raise NotFound(f"No worker has run {id}{which}, so it has no log.")
    return rows[-1]


def _step(tx: Tx, run: RunRow) -> str | None:
    if not run.agent:
        return None
    if not hosts.is_local(tx, run.host):
        shared = tx.one(_SUMMARY, id=run.id)
        return shared.step if shared else None
    file = tx.home.run_folder(current.run_token(run)) / transcript.FILE
    return transcript.step(transcript.parse(_read(file, -STEP_TAIL).data))


def _chunk(part: _Part, *, final: bool) -> Chunk:
    # A chunk may end inside a character, which is then left for the next chunk.
    decoder, end = codecs.getincrementaldecoder("utf-8")("replace"), part.start + len(part.data)
    text = part.gap + decoder.decode(part.data, final=final and end >= part.size)
    return Chunk(text, end - len(decoder.getstate()[0]), part.size)


def _transcript(part: _Part) -> Transcript:
    whole_lines = part.data[: part.data.rfind(b"\n") + 1]
    gap = [Entry(0, "text", part.gap)] if part.gap else []
    return Transcript(gap + transcript.parse(whole_lines), part.start + len(whole_lines), part.size)


def _read(file: Path, offset: int) -> _Part:
    try:
        with file.open("rb") as stream:
            size = os.fstat(stream.fileno()).st_size
            start = stream.seek(_position(offset, size))
            data = stream.read(min(MAX_CHUNK, size - start))
            if file.name == transcript.FILE and len(data) == MAX_CHUNK:
                data += stream.readline()  # an entry may be longer than a chunk
            return _Part(data, start, size)
    except FileNotFoundError:
        return _Part(b"", 0, 0)


def _read_shared(shared: LogRow, name: str, offset: int, run: RunRow) -> _Part:
    tail, size = bytes(getattr(shared, name)), getattr(shared, f"{name}_size")
    wanted, first = _position(offset, size), size - len(tail)
    if wanted >= first:
        return _Part(tail[wanted - first :], wanted, size)
    return _Part(
        tail, first, size, f"[{first - wanted:,} bytes here can be read only on {run.host}]\n"
    )


def _position(offset: int, size: int) -> int:
    return min(offset, size) if offset >= 0 else max(size + offset, 0)
