"""Choose the folder that a worker runs in, and tell whether a run changed it."""

import hashlib
from contextlib import suppress
from pathlib import Path

from bus.base.home import Home
from bus.base.run_git import Git
from bus.errors import Refused
from bus.work import worktrees
from bus.work.assignments import Assignment


def folder(home: Home, job: Assignment) -> Path:
    """Return the task's worktree if it exists, and otherwise the base folder."""
    if job.worktree and Path(job.worktree).is_dir():
        return Path(job.worktree)
    return worktrees.base_folder(home, job)


def snapshot(home: Home, job: Assignment, cwd: Path, git: Git) -> str:
    """Hash the repository's state, ignoring the bus's own files. Empty outside a repository."""
    try:
        root = Path(git(cwd, "rev-parse", "--show-toplevel"))
    except Refused:
        return ""
    ours = [] if root.is_relative_to(home.path.resolve()) else [home.path.resolve()]
    if job.board.path and job.board.tasks_folder:
        ours.append((home.path / job.board.path / job.board.tasks_folder).resolve())
    facts: list[object] = [git(root, "rev-parse", "--revs-only", "HEAD")]
    for entry in git(root, "status", "--porcelain", "-z", "-uall", "--no-renames").split("\0")[:-1]:
        file = root / entry[3:]
        if not any(map(file.is_relative_to, ours)):
            facts.append(entry)
            with suppress(OSError):
                facts += [file.lstat().st_size, file.lstat().st_mtime_ns]
    return hashlib.sha256(ascii(facts).encode()).hexdigest()
