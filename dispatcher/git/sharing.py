"""Make a task's branch fit for others to build on: up to date, and with no copied file in it."""

from collections.abc import Iterable
from pathlib import Path

from bus.base import git_status
from bus.base.run_git import Git, is_ancestor
from bus.errors import Refused
from bus.store.models import CheckoutRow
from bus.work import leftovers
from bus.work.worktrees import Author
from dispatcher.git import commits, mending
from dispatcher.steps import Steps


def checkpoint(steps: Steps, root: Path, row: CheckoutRow, author: Author) -> list[str]:
    """Commit what a running bot has written so far, unless it is in the middle of something.

    Return what the sender should hear.
    """
    git = steps.git
    with steps.lock(root):
        if not mending.is_linked(root) or mending.is_merging(root):
            return []
        if leftovers.load(root).before is not None:
            return []
        if (found := git_status.read(git, root)).branch != row.branch:
            return []
        if notices := take_back_copies(git, root, row, author):
            found = git_status.read(git, root)
        commits.commit_unfinished(git, root, found, author.bot, author.message)
        return notices


def take_back_copies(git: Git, root: Path, row: CheckoutRow, author: Author) -> list[str]:
    """Undo the bot's commits from the first that added a copied file, and say so.

    Their changes stay staged.
    """
    if mending.is_merging(root) or not (found := committed_copies(git, root, row)):
        return []
    commit, files = found
    git(root, "reset", "--quiet", "--soft", f"{commit}^")
    why = f"{author.bot} committed the copied {files}"
    return [f"{why}, so its work from then on was committed afresh."]


def refuse_copies(git: Git, root: Path, row: CheckoutRow, sources: Iterable[str]) -> None:
    """Raise if one of these commits has a copied file from that branch in its history."""
    if found := committed_copies(git, root, row):
        commit, files = found
        if any(is_ancestor(git, root, commit, source) for source in sources):
            raise Refused(
                f"The copied {files} is committed on {row.branch}, so nothing may build on that. "
                "Try again once its run has ended."
            )


def committed_copies(git: Git, root: Path, row: CheckoutRow) -> tuple[str, str] | None:
    """Find the bot's first unrecorded commit that added copied files, and name them."""
    left = leftovers.load(root).left if mending.is_linked(root) else {}
    if not (copies := {path for path, stamp in left.items() if not stamp}):
        return None
    tip = f"refs/heads/{row.branch}"
    kept = row.head or row.start or tip, f"refs/heads/{row.base}"
    own = "--first-parent", "--no-merges", "--reverse", "--ignore-missing", tip, "--not", *kept
    for one in git(root, "rev-list", *own, "--").split():
        added = git(root, "diff-tree", "-r", "-z", "--name-only", "--diff-filter=A", f"{one}^", one)
        if found := sorted(copies.intersection(added.split("\0"))):
            return one, commits.names(found)
    return None
