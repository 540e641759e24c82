"""Record which task has which git worktree. The dispatcher creates and removes the folders."""

import re
from pathlib import Path
from typing import Any, NamedTuple

from sqlalchemy import select

from bus.base import git
from bus.base.home import Home
from bus.base.operation import reading
from bus.base.states import Role, State, WorkState
from bus.base.text import one_line
from bus.core import boards, checkouts, hosts, lookup, merges
from bus.queue import bases
from bus.queue.bases import Start
from bus.store.models import CHECKOUT, DEPENDENCY, OUTBOX, TASK, CheckoutRow, TaskRow
from bus.store.sql import arg
from bus.store.transaction import Tx
from bus.work import branches
from bus.work.assignments import Assignment

LONGEST_SUBJECT = 72

_ENDED = (WorkState.MERGED, WorkState.DISCARDED)
_OWN_BRANCH = re.compile(r"bus[/-]t([0-9]{1,15})-")
_DEPENDENCIES = select(DEPENDENCY.c.task_id).join(OUTBOX).where(OUTBOX.c.task_id == arg("task_id"))
_CAME_AFTER = TASK.select().where(TASK.c.id.in_(_DEPENDENCIES)).order_by(TASK.c.id)
_DONE_WITH_WORKTREE = TASK.select().where(
    TASK.c.worktree.is_not(None),
    TASK.c.host == arg("host"),
    TASK.c.state == State.DONE,
    TASK.c.moved_at < arg("cutoff"),
)


class Author(NamedTuple):
    """Whose work a commit is, and what it says."""

    task: str
    bot: str
    message: str
    private: bool


class Plan(NamedTuple):
    row: CheckoutRow | None  # if the task has a worktree already
    start: Start
    after: list[CheckoutRow]
    asker: CheckoutRow | None  # the work of the task that sent it
    asker_may_have_more: bool  # than it has committed, and this starts from all of it


def base_folder(home: Home, job: Assignment) -> Path:
    """Return the job's folder, worktrees aside, in the checkout that its sender stood in."""
    folder, checkout = _configured_folder(home, job), job.start.checkout
    if checkout and checkout != git.work_tree(folder) and git.same_repository(checkout, folder):
        moved = checkout / git.subfolder(folder)
        return moved if moved.is_dir() else folder
    return folder


def _configured_folder(home: Home, job: Assignment) -> Path:
    """Paths in bus.toml are relative to the home."""
    if chosen := job.settings.cwd or job.board.path:
        return home.path / chosen
    # A command's arguments may be relative paths, so it does not move to the sender's project.
    if job.project and (job.agent or job.settings.worktree) and Path(job.project).is_dir():
        return Path(job.project)
    if not job.agent:
        return home.path
    scratch = home.path / "work" / job.bot
    scratch.mkdir(parents=True, exist_ok=True)
    return scratch


def root(home: Home, task: str) -> Path:
    return home.path / "worktrees" / task


@reading
def plan(tx: Tx, job: Assignment, project: Path) -> Plan | None:
    """Return what a run's worktree is made from, or None if it needs none.

    A bot with no worktrees of its own gets one if it could not otherwise see the work in question.
    """
    task, start = lookup.task(tx, job.task), job.start
    row = checkouts.of(tx, task) if task.worktree else None
    asker = tx.get(TASK, start.asker) if start.asker else None
    if asker and not _checkout_in(tx, asker, project):
        asker = None
    from_here = (
        asker if start.asker else start.checkout and git.same_repository(start.checkout, project)
    )
    if not (start.chosen or from_here):
        start = Start(ref=row.base if row else None)
    earlier = (_checkout_in(tx, one, project) for one in tx.all(_CAME_AFTER, task_id=task.id))
    after = [one for one in earlier if one]
    unseen = (asker and asker.worktree) or any(one.state not in _ENDED for one in after)
    if not (row or job.settings.worktree or job.board.worktree or start.chosen or unseen):
        return None
    is_running = bool(asker and asker.run_id and not start.chosen)
    return Plan(row, start, after, checkouts.of(tx, asker) if asker else None, is_running)


def _checkout_in(tx: Tx, task: TaskRow, project: Path) -> CheckoutRow | None:
    row = checkouts.of(tx, task)
    here = row and hosts.is_local(tx, task.host) and git.same_repository(row.repository, project)
    return row if here else None


def record(
    tx: Tx, task: str, path: str, repository: str, branch: str, base: str | None, start: str
) -> CheckoutRow:
    """Record a new worktree, which is yet to be made."""
    row = lookup.task(tx, task)
    tx.update(TASK, row.id, worktree=path, branch=branch, host=tx.home.host)
    tx.delete(CHECKOUT, row.id)
    tx.append(CHECKOUT, id=row.id, repository=repository, branch=branch)
    record_start(tx, task, base, start)
    return tx.require(CHECKOUT, row.id)


def record_start(tx: Tx, task: str, base: str | None, start: str, clash: str = "") -> None:
    """Record where a branch with no work of its own now begins, and what had to be left out."""
    row = tx.require(CHECKOUT, lookup.task(tx, task).id)
    named = _OWN_BRANCH.match(base or "")
    owner = tx.get(CHECKOUT, int(named[1])) if named else None
    owner_id = owner.id if owner and owner.branch == base else None
    values = {"base": base, "base_task_id": owner_id, "start": start, "head": start}
    checkouts.update(tx, row.id, clash or f"works on branch {row.branch}", **values)
    bases.CLASHES.put(tx, row.id, clash, row.id)


@reading
def to_commit(tx: Tx, task: str) -> tuple[CheckoutRow, Author]:
    row = lookup.task(tx, task)
    return tx.require(CHECKOUT, row.id), _author(tx, row)


def _author(tx: Tx, task: TaskRow) -> Author:
    ref, bot = lookup.task_ref(task.id), str(task.assignee)
    subject = f"Work on {ref}" if task.private_to else one_line(task.title, LONGEST_SUBJECT)
    message = f"{subject}\n\nTask: {ref}\nBot: {bot}"
    return Author(ref, bot, message, bool(task.private_to))


def record_changes(tx: Tx, task: str, measured: dict[str, Any]) -> None:
    """Record a branch's `head` and counts. Work that could not be committed has no `head`."""
    row = tx.require(CHECKOUT, lookup.task(tx, task).id)
    head = measured["head"]
    if not head or (measured["files"] and head != row.start):
        checkouts.update(tx, row.id, state=WorkState.UNMERGED, **measured)
    elif row.state == WorkState.MERGED:
        checkouts.update(tx, row.id, head=head)
    else:
        nothing = {"start": row.start or head, "head": head, "files": 0, "added": 0, "removed": 0}
        checkouts.update(tx, row.id, state=WorkState.EMPTY, **nothing)


def record_size(tx: Tx, task_id: int, measured: dict[str, Any]) -> None:
    """Record only the counts, unless the work has been committed and counted meanwhile."""
    if not tx.require(CHECKOUT, task_id).head:
        checkouts.update(tx, task_id, **{x: measured[x] for x in ("files", "added", "removed")})


@reading
def removable(tx: Tx) -> list[CheckoutRow]:
    """Return this host's worktrees that have been in Done for `keep_logs`, and that nothing needs."""
    cutoff = tx.now - tx.settings.maintenance.keep_logs
    return [
        tx.require(CHECKOUT, task.id)
        for task in tx.all(_DONE_WITH_WORKTREE, host=tx.home.host, cutoff=cutoff)
        if boards.role_of(tx, task) == Role.DONE
        and not (task.merging or merges.under_way(tx, task))
        and not tx.value(branches.BASED_ON, task_id=task.id)
    ]


def forget(tx: Tx, task_id: int) -> None:
    """Record that a worktree is gone. The record of its work stays."""
    tx.update(TASK, task_id, worktree=None)
