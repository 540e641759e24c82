"""The operation `diff`: what a task's branch changes, against its base or since a review."""

from base64 import b64encode
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

from bus.base import patches
from bus.base.operation import Steps, Who, procedure, reading
from bus.base.patches import ChangedFile, Span
from bus.base.run_git import attempt, git
from bus.base.states import WorkState
from bus.base.text import pluralize
from bus.core import access, hosts, lookup
from bus.core.caller import Caller
from bus.core.lookup import Ref
from bus.errors import Forbidden, Invalid, NotFound, Refused
from bus.store.models import CHECKOUT, MERGE, CheckoutRow
from bus.store.transaction import Tx
from bus.work import snapshots

MAX_PIECE = 2**26  # bytes of a patch in one answer
MAX_PATCH = 2**30
UNDER_WAY = "A run is under way, so this may yet change."
UNCOMMITTED = "Some of it is not committed yet."

Since = Literal["review", "merge"]


@dataclass(frozen=True, slots=True)
class Diff:
    task: str
    branch: str
    base: str | None
    start: str  # the commit or tree that `head` is compared with
    head: str
    reviewed: str | None  # the head at the last review
    files: list[ChangedFile]
    patch: str
    encoding: Literal["utf-8", "base64"]  # of `patch`: base64 if it is not UTF-8
    next: int | None  # the offset of the rest of the patch
    notice: str | None


class Work(NamedTuple):
    row: CheckoutRow
    running: bool
    folder: str | None  # its worktree, if what is uncommitted there is work to be merged
    fixes: list[str]  # the commits that were made for a merge that was sent back


@procedure(who=Who.LOCAL, team=True)
def diff(
    caller: Caller,
    id: Ref | None = None,
    path: str = "",
    since: Since | None = None,
    files: bool = True,
    limit: int = 0,
    offset: int = 0,
    binary: bool = False,
) -> Steps[Diff]:
    """List the files that a task changes against its base, and read `limit` bytes of the patch.

    `path` picks a file or a folder. `since` keeps only what is new since the last review, or since
    a merge was sent back. With `binary`, the patch holds binary files too.
    """
    yield from ()  # it is a procedure so that git runs outside any transaction
    if not (0 <= limit <= MAX_PIECE and 0 <= offset <= MAX_PATCH):
        raise Invalid(f"limit is from 0 to {MAX_PIECE:,}, and offset from 0 to {MAX_PATCH:,}.")
    work = caller(find, id)
    row, ref = work.row, lookup.task_ref(work.row.id)
    uncommitted = snapshots.take(work.folder, row.branch) if work.folder else None
    span = whole = _whole(row, uncommitted)
    if earlier := _earlier_head(work, since):
        span = patches.since(whole, earlier)
    paths = patches.names_for(span, path) if path else []
    if path and not paths:
        raise NotFound(f"{ref} has no such changes to {path[:200]!r}.")
    listed = patches.files(span, paths) if files else []
    if listed and row.reviewed not in (None, whole.head):
        _flag_unreviewed(listed, whole, row)
    piece, more = _piece(span, paths, offset, limit, binary=binary) if limit else (b"", False)
    text, encoding = _encode(piece)
    return Diff(
        task=ref,
        branch=row.branch,
        base=row.base,
        start=span.start,
        head=span.head,
        reviewed=row.reviewed,
        files=listed,
        patch=text,
        encoding=encoding,
        next=offset + len(piece) if more else None,
        notice=_notice(work, whole, uncommitted),
    )


@reading
def find(tx: Tx, id: Ref | None) -> Work:
    """Return a task's work, if the caller may read it and it is on this host."""
    task = lookup.task(tx, id)
    ref = lookup.task_ref(task.id)
    if not access.may_read_task(tx, task):
        raise Forbidden(f"{ref} is private to another conversation, and so are its changes.")
    if not (row := tx.get(CHECKOUT, task.id)):
        raise NotFound(f"{ref} has had no worktree, so it has no changes to show.")
    if task.host and not hosts.is_local(tx, task.host):
        size = f"{pluralize(row.files, 'file')}, +{row.added} -{row.removed}"
        raise Refused(
            f"The changes of {ref} ({size}) are on {task.host}, in the branch {row.branch} of "
            f"{row.repository}. Run `bus diff {ref}` there, or open that host's board."
        )
    merge = tx.get(MERGE, task.id)
    is_open = task.run_id or row.state not in (WorkState.MERGED, WorkState.DISCARDED)
    folder = task.worktree if is_open else None
    return Work(row, bool(task.run_id), folder, merge.fixes.split() if merge else [])


def _notice(work: Work, whole: Span, uncommitted: str | None) -> str | None:
    notes = [UNDER_WAY] if work.running else [UNCOMMITTED] if uncommitted else []
    if whole.start == whole.head and work.row.base_task_id:  # such as a reviewer's task
        notes.append(f"It starts from the changes of {lookup.task_ref(work.row.base_task_id)}.")
    return " ".join(notes) or None


def _whole(row: CheckoutRow, uncommitted: str | None) -> Span:
    """Return the span from the branch's merge base to its head, or to its uncommitted work."""
    folder = Path(row.repository)
    tip = uncommitted or attempt(git, folder, "rev-parse", "--verify", f"refs/heads/{row.branch}")
    head = tip or (row.head and attempt(git, folder, "rev-parse", "--verify", f"{row.head}^0"))
    if not head:
        fate = "was discarded" if row.state == WorkState.DISCARDED else "is gone"
        raise NotFound(f"The branch {row.branch} {fate}, and {folder} no longer has its commits.")
    recorded = row.span.split("..") if row.span else None
    if row.base and (fork := attempt(git, folder, "merge-base", f"refs/heads/{row.base}", head)):
        # Once the base has it all, git cannot tell where the work began.
        if fork == head and recorded and row.state != WorkState.EMPTY:
            return Span(folder, *recorded)
        return Span(folder, fork, head)
    start = recorded[0] if recorded else row.start or "HEAD"
    return Span(folder, git(folder, "merge-base", start, head), head)


def _earlier_head(work: Work, since: Since | None) -> str | None:
    if since != "merge":
        return work.row.reviewed if since else None
    if not work.fixes:
        raise NotFound(f"No bot has changed {lookup.task_ref(work.row.id)} for a merge.")
    return git(Path(work.row.repository), "rev-parse", "--verify", f"{work.fixes[0]}^")


def _flag_unreviewed(files: list[ChangedFile], whole: Span, row: CheckoutRow) -> None:
    assert row.reviewed
    new = {file.path for file in files}
    with suppress(Refused):  # if the two cannot be compared, every file needs a look
        new = {one.path for one in patches.files(patches.since(whole, row.reviewed), counts=False)}
    for file in files:
        file.unreviewed = file.path in new


def _piece(
    span: Span, paths: list[str], offset: int, limit: int, *, binary: bool
) -> tuple[bytes, bool]:
    """Return a piece of the patch, in whole lines if it can, and whether more follows."""
    options = ["--binary"] if binary else []
    piece = patches.patch(span, paths, offset + limit + 1, *options)[offset:]
    if len(piece) <= limit:
        return piece, False
    return piece[: piece.rfind(b"\n", 0, limit) + 1 or limit], True


def _encode(piece: bytes) -> tuple[str, Literal["utf-8", "base64"]]:
    try:
        return piece.decode(), "utf-8"
    except UnicodeDecodeError:
        return b64encode(piece).decode(), "base64"
