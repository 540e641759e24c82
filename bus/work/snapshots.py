"""Store a worktree's uncommitted work as a commit that is on no branch, so that it can be read.

A bot may be at work there, so its index is left alone, and no filter that it configured runs.
"""

import os
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from bus.base import git_status, patches
from bus.base.git import git_folder, work_tree
from bus.base.run_git import GitFailed, update_index
from bus.work import leftovers

# The same files make the same commit, so a long patch can be read in pieces.
_NOBODY = {
    f"GIT_{role}_{name}": value
    for role in ("AUTHOR", "COMMITTER")
    for name, value in {"NAME": "bus", "EMAIL": "bus@crossbus.invalid", "DATE": "@0 +0000"}.items()
}


def take(folder: str, branch: str) -> str | None:
    """Return the commit, or None if there is no such work or it cannot be told apart just now."""
    with suppress(GitFailed, OSError):  # files come and go
        if root := work_tree(folder):
            notes, merging = leftovers.load(Path(root)), git_folder(root) / "MERGE_HEAD"
            if notes.before is None and not merging.exists():
                return _commit(Path(root), branch)
    return None


def _commit(root: Path, branch: str) -> str | None:
    settings = patches.overriding(root, r"^filter\.", "") | {"core.splitIndex": "false"}
    variables = dict(_NOBODY)

    def git(cwd: Path, *args: str, **_: object) -> str:
        output = patches.plumbing(cwd, *args, settings=settings, variables=variables)
        return os.fsdecode(output).removesuffix("\n")

    # To look inside a submodule, git would run that one's filters.
    found = git_status.read(git, root, "--ignore-submodules=all")
    work = [entry for entry in leftovers.work(root, found.entries) if not entry.repository]
    if found.branch != branch or not work:
        return None
    gone = [entry.path for entry in work if "D" in (entry.staged, entry.unstaged)]
    present = [entry.path for entry in work if "D" not in (entry.staged, entry.unstaged)]
    with TemporaryDirectory() as scratch:
        variables["GIT_INDEX_FILE"] = f"{scratch}/index"
        git(root, "read-tree", found.head)
        update_index(git, root, gone, present)
        tree = git(root, "write-tree")
    return git(root, "commit-tree", "--no-gpg-sign", "-m", "Uncommitted", "-p", found.head, tree)
