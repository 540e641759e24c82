"""Find where a branch is checked out, and what there keeps it from moving."""

import os
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from bus.base.git import git_folder
from bus.base.run_git import Git, GitFailed
from bus.base.text import one_line
from dispatcher.git import commits

# The files in a git folder that show unfinished work. The first ones name the branch it is on.
_DETACHING = {
    "rebase-merge/head-name": "a rebase",
    "rebase-apply/head-name": "a rebase",
    "BISECT_START": "a bisection",
}
_UNFINISHED = {
    "MERGE_HEAD": "a merge",
    "CHERRY_PICK_HEAD": "a cherry-pick",
    "REVERT_HEAD": "a revert",
    "rebase-apply": "`git am`",
}


class Checkout(NamedTuple):
    root: Path
    unfinished: str | None  # the git command that is in progress there


def checkouts(git: Git, repository: Path, branch: str) -> list[Checkout]:
    """List the work trees that are on a branch, or will return to it."""
    found = []
    for index, entry in enumerate(git(repository, "worktree", "list", "--porcelain").split("\n\n")):
        first, *facts = entry.split("\n")
        # git names a submodule's main work tree by its git folder.
        root = Path(first.removeprefix("worktree ")) if index else repository
        if "bare" in facts or not (root / ".git").exists():
            continue
        folder = git_folder(root)
        if f"branch refs/heads/{branch}" in facts:
            doing = (what for name, what in _UNFINISHED.items() if (folder / name).exists())
            found.append(Checkout(root, next(doing, None)))
        for name, what in _DETACHING.items():
            with suppress(FileNotFoundError):
                if (folder / name).read_text().strip().removeprefix("refs/heads/") == branch:
                    found.append(Checkout(root, what))
    return found


class Obstacle(NamedTuple):
    why: str  # to follow "waits, as"
    files: list[Path]  # it may be gone once one of these, or the git folder, changes
    lock: Path | None = None  # if that is all it is


def find(git: Git, checkout: Checkout, old: str, new: str) -> Obstacle | None:
    """Return what would be lost or disturbed if the checkout went from `old` to `new`."""
    root = checkout.root
    if checkout.unfinished:
        return Obstacle(f"{checkout.unfinished} is in progress in {root}", [])
    if git(root, "ls-files", "--unmerged"):  # as after `git stash pop`
        return Obstacle(f"a conflict is unresolved in {root}", [])
    for lock in (git_folder(root) / name for name in ("index.lock", "HEAD.lock")):
        if lock.exists():
            return _locked(lock)
    if paths := sorted(set(_in_the_way(git, root, changed(git, root, old, new), new))):
        why = f"it would overwrite what is uncommitted in {root}: {commits.names(paths)}"
        return Obstacle(why, [root / path for path in paths])
    return None


def refusal(error: GitFailed, files: list[Path]) -> Obstacle:
    """Describe git's refusal to update these files."""
    if lock := re.search(r"'(/.*\.lock)': File exists", error.output):
        return _locked(Path(lock[1]))
    return Obstacle(f"git says: {one_line(error.output, 300)}", files)


def _locked(lock: Path) -> Obstacle:
    return Obstacle(f"git is at work there. If it has crashed, delete {lock}", [lock], lock)


def changed(git: Git, root: Path, old: str, new: str) -> set[str]:
    return {*git(root, "diff-tree", "-r", "-z", "--name-only", old, new).split("\0")[:-1]}


def not_staged_as(git: Git, root: Path, commit: str) -> set[str]:
    return {*git(root, "diff-index", "--cached", "-z", "--name-only", commit, "--").split("\0")}


def _in_the_way(git: Git, root: Path, paths: Collection[str], new: str) -> Iterator[str]:
    folders = {str(folder) for path in paths for folder in PurePosixPath(path).parents}
    differing = not_staged_as(git, root, new)
    options = "--porcelain", "-z", "-uall", "--ignored=matching", "--no-renames"
    opaque = set()  # ignored folders and nested repositories, whose files git does not list
    for entry in git(root, "status", *options, "--ignore-submodules=all").split("\0")[:-1]:
        path = entry[3:].removesuffix("/")
        if entry[1] == " " and path not in differing:
            continue  # it is already as it will be, as after a crash halfway through the move
        if any(str(one) in paths for one in _and_parents(path)):
            yield path
        elif entry.endswith("/"):
            opaque.add(path)
        elif path in folders:
            yield path
    for path in paths if opaque else ():
        if opaque.intersection(map(str, PurePosixPath(path).parents)) and path in differing:
            for one in _and_parents(path):
                is_folder = (root / one).is_dir() and not (root / one).is_symlink()
                if os.path.lexists(root / one) and (str(one) == path or not is_folder):
                    yield str(one)


def _and_parents(path: str) -> list[PurePosixPath]:
    return [PurePosixPath(path), *PurePosixPath(path).parents[:-1]]
