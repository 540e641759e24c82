"""Record which task has which git worktree. The dispatcher creates and removes the folders."""

from pathlib import Path

from bus.base.home import Home
from bus.base.operation import reading
from bus.base.states import EventKind, Role, State
from bus.core import boards, events, lookup
from bus.store.models import TASK, TaskRow
from bus.store.sql import arg
from bus.store.transaction import Tx
from bus.work.assignments import Assignment

_DONE_WITH_WORKTREE = TASK.select().where(
    TASK.c.worktree.is_not(None),
    TASK.c.host == arg("host"),
    TASK.c.state == State.DONE,
    TASK.c.moved_at < arg("cutoff"),
)


def base_folder(home: Home, job: Assignment) -> Path:
    """Return the job's folder, worktrees aside. Paths in bus.toml are relative to the home."""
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


def record(tx: Tx, task: str, path: str, branch: str) -> None:
    row = lookup.task(tx, task)
    tx.update(TASK, row.id, worktree=path, branch=branch, host=tx.home.host)
    events.emit(tx, EventKind.CHANGED, row, f"works on branch {branch}")


@reading
def removable(tx: Tx) -> list[TaskRow]:
    """Return this host's tasks that have a worktree and have been in Done for `keep_logs`."""
    cutoff = tx.now - tx.settings.maintenance.keep_logs
    rows = tx.all(_DONE_WITH_WORKTREE, host=tx.home.host, cutoff=cutoff)
    return [row for row in rows if boards.role_of(tx, row) == Role.DONE]


def forget(tx: Tx, task_id: int) -> None:
    tx.update(TASK, task_id, worktree=None, branch=None)
