"""A task with a real worktree, whose bot the test plays."""

import os

from bus.base import run_git
from bus.core import checkouts, lookup
from bus.work import diffs, worktrees
from dispatcher.git import measuring
from tests.staged_board import git, repository

POEM = "".join(f"line {number}\n" for number in range(1, 31))


def commit(folder, files):
    """Write each file, or delete it if its content is None, and commit."""
    for name, content in files.items():
        file = folder / os.fsdecode(name)
        file.parent.mkdir(parents=True, exist_ok=True)
        if content is None:
            file.unlink()
        else:
            file.write_bytes(content.encode() if isinstance(content, str) else content)
    git(folder, "add", "--all")
    git(folder, "commit", "--allow-empty", "-m", "Change")
    return git(folder, "rev-parse", "HEAD")


class Branch:
    def __init__(self, rig, task, files=None):
        self.rig, self.task, self.name = rig, task, f"bus/{task}-test"
        self.app = repository(rig.folder / f"repository-{task}")
        start = commit(self.app, {"poem.txt": POEM} | (files or {}))
        self.root = rig.folder / f"worktree-{task}"
        git(self.app, "worktree", "add", "-b", self.name, self.root)
        rig.system(worktrees.record, task, str(self.root), str(self.app), self.name, "main", start)

    def commit(self, files):
        head = commit(self.root, files)
        row = self.rig.system(lambda tx: checkouts.of(tx, lookup.task(tx, self.task)))
        self.rig.system(worktrees.record_changes, self.task, measuring.measure(run_git.git, row))
        return head

    def diff(self, **options):
        return self.rig.person.block(diffs.diff, self.task, **{"limit": 2**20} | options)

    def changed_lines(self, **options):
        lines = self.diff(**options).patch.splitlines()
        return [line for line in lines if line[0] in "+-" and line[:3] not in ("+++", "---")]
