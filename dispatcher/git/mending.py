"""Check a task's worktree, and make or mend it. Nothing that may be work is deleted."""

import logging
from collections.abc import Iterator
from contextlib import suppress
from itertools import count
from pathlib import Path

from bus.base.git import common_folder, git_folder
from bus.base.git_status import Status
from bus.base.run_git import Git, GitFailed, attempt, is_ancestor
from bus.store.models import CheckoutRow
from bus.work import leftovers

log = logging.getLogger("bus")


def is_linked(root: Path) -> bool:
    """Whether git knows this folder as a linked worktree. If not, git may find a person's."""
    try:
        folder = git_folder(root)
        back = folder / (folder / "gitdir").read_text().removesuffix("\n")
        return (folder / "HEAD").exists() and back.resolve() == root.resolve() / ".git"
    except (OSError, ValueError):
        return False


def mend(git: Git, root: Path, row: CheckoutRow, source: Path) -> Iterator[str]:
    """Leave a working worktree at `root`, in which nothing may be running. Yield what to report.

    A new one is made from the checkout `source`, and is as sparse as that is.
    """
    has_files = root.exists() and any(root.iterdir())
    if has_files and not is_linked(root):
        attempt(git, source, "worktree", "repair")  # its `.git` is lost, or the repository moved
        if not is_linked(root):
            attempt(git, source, "worktree", "repair", str(root))  # or the home did
    if not is_linked(root):
        if has_files:
            names = (root.with_name(f"{root.name}-broken-{number}") for number in count(1))
            aside = root.rename(next(name for name in names if not name.exists()))
            yield f"git had lost the worktree, so its files were moved to {aside}."
        _add(git, root, row, source)
    folder = git_folder(root)
    branch = common_folder(root) / "refs/heads" / f"{row.branch}.lock"
    for lock in (folder / "index.lock", folder / "HEAD.lock", branch):
        with suppress(FileNotFoundError, NotADirectoryError):
            lock.unlink()
    if not (folder / "index").exists():
        # Unless it was ever ready, git was killed as it wrote the files.
        git(root, "reset", "--quiet", "--mixed" if leftovers.load(root).copied else "--hard")
        (folder / "locked").unlink(missing_ok=True)


def _add(git: Git, root: Path, row: CheckoutRow, source: Path) -> None:
    def add(*args: str) -> None:
        try:
            git(source, "worktree", "add", "--quiet", *args, hooks=True)
        except GitFailed as error:
            if not is_linked(root):
                raise
            log.warning("The post-checkout hook failed in %s: %s", root, error.output)

    from_start = "-b", row.branch, str(root), row.head or row.base or "HEAD"
    with suppress(GitFailed):
        return add(*from_start)
    # git still counts a worktree that was deleted by hand.
    with suppress(FileNotFoundError):
        root.rmdir()
    attempt(git, source, "worktree", "remove", "--force", "--force", str(root))
    known = attempt(git, source, "rev-parse", "--verify", f"refs/heads/{row.branch}")
    return add(str(root), row.branch) if known else add(*from_start)


def refill(git: Git, root: Path, found: Status) -> bool:
    """Undo an `rm -rf *`, which would else be committed as work. Return whether there was one."""
    deleted = any(entry.unstaged == "D" for entry in found.entries)
    if wiped := deleted and all(file.name.startswith(".") for file in root.iterdir()):
        git(root, "checkout-index", "--all", "--quiet")
        leftovers.note(root, set_up=False)
    return wiped


def is_rebasing(root: Path) -> bool:
    return any((git_folder(root) / name).exists() for name in ("rebase-merge", "rebase-apply"))


def is_merging(root: Path) -> bool:
    return (git_folder(root) / "MERGE_HEAD").exists()


def return_to_branch(git: Git, root: Path, branch: str, found: Status) -> Iterator[str]:
    """Check the task's branch out again, with the uncommitted changes. Yield what to report."""
    if is_ancestor(git, root, branch, found.head):
        git(root, "checkout", "--quiet", "-B", branch)
        return
    if not is_ancestor(git, root, found.head, branch):
        if not (other := found.branch):
            git(root, "branch", "--force", other := f"{branch}-{found.head[:7]}", found.head)
        yield f"The worktree was left on {other}, whose commits are not on {branch}."
    git(root, "checkout", "--quiet", "--merge", branch, "--")
