"""Bring a branch that has no work of its own up to date with what it starts from."""

from collections.abc import Callable
from pathlib import Path

from bus.base import git_status
from bus.base.git_status import Status
from bus.base.run_git import Git, GitFailed, attempt
from bus.base.states import WorkState
from bus.store.models import CheckoutRow
from bus.work import leftovers
from dispatcher.git import commits, mending
from dispatcher.git.starting import Origin

Record = Callable[[str | None, str, str], None]  # takes the base, the new start, and any clash


def is_possible(git: Git, root: Path, row: CheckoutRow, found: Status) -> bool:
    """Whether the worktree is clean, and has no commit that its record lacks."""
    if leftovers.load(root).catching_up:  # it was so, and then `restart` was cut short
        git(root, "reset", "--quiet", "--hard", str(row.head))
        leftovers.note(root, catching_up=False)
        found = git_status.read(git, root)
    if leftovers.work(root, found.entries) or mending.is_merging(root):
        return False
    untouched = row.state == WorkState.EMPTY and row.head == row.start
    as_recorded = (found.branch, found.head) == (row.branch, row.head)
    return as_recorded and (untouched or row.state == WorkState.MERGED)


def follow_base(git: Git, root: Path, row: CheckoutRow, record: Record) -> None:
    """Fast-forward merged work. If it was merged elsewhere, the base here may lack it."""
    merge = "merge", "--ff-only", "--no-overwrite-ignore", f"refs/heads/{row.base}"
    if row.base and attempt(git, root, *merge) is not None:
        record(row.base, git(root, "rev-parse", "HEAD"), "")


def restart(
    git: Git, root: Path, row: CheckoutRow, origin: Origin, bot: str, record: Record
) -> str:
    """Begin an untouched branch again. Return what had to be left out, and why."""
    (_, head), *others = origin.sources.items()
    if origin.pinned or (head == row.head and not others):
        return ""
    clash = ""
    leftovers.note(root, catching_up=True)
    switch = "checkout", "--quiet", "--no-overwrite-ignore", "-B", row.branch, head
    if head == row.head or attempt(git, root, *switch) is not None:
        clash = " ".join(filter(None, (_merge(git, root, bot, *source) for source in others)))
        record(origin.base, git(root, "rev-parse", "HEAD") if others else head, clash)
    leftovers.note(root, catching_up=False)
    return clash


def _merge(git: Git, root: Path, bot: str, name: str, commit: str) -> str | None:
    """Merge a source into a clean worktree. If it conflicts, leave it out, and return why."""
    options = "--quiet", "--ff", "--no-overwrite-ignore", "-m", f"Merge {name}"
    try:
        commits.as_someone(git, root, bot, "merge", *options, commit)
    except GitFailed as error:
        conflicts = [entry.path for entry in git_status.read(git, root).entries if entry.conflicted]
        attempt(git, root, "merge", "--abort")
        why = f"It conflicts in {commits.names(conflicts)}." if conflicts else error.output
        return f"{name} could not be merged with the other work that this starts from. {why}"
    return None
