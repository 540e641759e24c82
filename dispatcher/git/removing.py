"""Remove a task's worktree and branch: once its work is merged, or because it is discarded."""

from contextlib import suppress
from pathlib import Path

from bus.base import git_status
from bus.base.run_git import Git, attempt, is_ancestor
from bus.base.states import WorkState
from bus.errors import Refused
from bus.store.models import CheckoutRow
from bus.work import leftovers
from bus.work.merging import discarded_ref
from dispatcher.git import commits, elsewhere, mending
from dispatcher.git.commits import NotCommitted


def discard(git: Git, root: Path, row: CheckoutRow, bot: str) -> None:
    """Delete them whatever they hold, having saved the work under `discarded_ref`."""

    def unchecked(cwd: Path, *args: str, **_: object) -> str:
        return git(cwd, "-c", "commit.gpgsign=false", *args)

    if mending.is_linked(root) and (found := git_status.read(git, root)).branch == row.branch:
        with suppress(NotCommitted):  # it is halfway through resolving a conflict
            commits.commit(unchecked, root, found, bot, "Save what was uncommitted when discarded")
    _remove(git, root, row, save=True)


def remove_if_merged(git: Git, root: Path, row: CheckoutRow) -> bool:
    """Remove them if the base has all the work, and no stray file is there. True if they are gone."""
    folder = Path(row.repository)
    try:
        head = elsewhere.tip(git, row.repository, row.branch) or row.head
        in_base = bool(head) and is_ancestor(git, folder, str(head), f"refs/heads/{row.base}")
        recorded = row.state in (WorkState.MERGED, WorkState.EMPTY) and head == row.head
        if not (in_base or recorded) or (root.exists() and _has_strays(git, root, row)):
            return False
        _remove(git, root, row, save=not in_base and row.state == WorkState.MERGED)
    except (Refused, OSError):
        return not root.exists()
    return True


def _has_strays(git: Git, root: Path, row: CheckoutRow) -> bool:
    """Whether it holds anything besides its branch, copied files and what its runs left."""
    if not mending.is_linked(root) or git_status.read(git, root).branch != row.branch:
        return True
    return elsewhere.has_uncommitted(git, root) or any(leftovers.ignored_strays(git, root))


def _remove(git: Git, root: Path, row: CheckoutRow, *, save: bool) -> None:
    folder = Path(row.repository)
    head = elsewhere.tip(git, row.repository, row.branch)
    if head and save:
        git(folder, "update-ref", "--create-reflog", discarded_ref(row), head)
    remove = "worktree", "remove", "--force", "--force", str(root)
    if mending.is_linked(root):
        git(folder, *remove)
    elif not root.exists():
        attempt(git, folder, *remove)  # git may still count it
    if head:
        git(folder, "branch", "--delete", "--force", row.branch)
