"""Where a worker runs: a folder that the user chose, a project, or a git worktree of its own."""

import hashlib
import os
import subprocess
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from bus.base.home import Home
from bus.base.states import Stage
from bus.errors import Refused
from bus.work.assignments import Assignment

UPKEEP_TIMEOUT = 300

Git = Callable[..., str]  # given a folder and arguments, gives the output or raises Refused


def base_folder(home: Home, job: Assignment) -> Path:
    """Relative paths in bus.toml start at the home."""
    if chosen := job.settings.cwd or job.board.path:
        return home.path / chosen
    # A command's arguments may be relative paths, so it never follows its sender around.
    if job.project and (job.agent or job.settings.worktree) and Path(job.project).is_dir():
        return Path(job.project)
    if not job.agent:
        return home.path
    scratch = home.path / "work" / job.bot
    scratch.mkdir(parents=True, exist_ok=True)
    return scratch


def folder(home: Home, job: Assignment) -> Path:
    """Where the job runs, if its worktree has been made."""
    if job.worktree and Path(job.worktree).is_dir():
        return Path(job.worktree)
    return base_folder(home, job)


def wants_worktree(job: Assignment) -> bool:
    """Once a task has one, its work is there, whichever bot comes next."""
    return job.settings.worktree or job.board.worktree or bool(job.worktree)


def make_worktree(home: Home, job: Assignment, git: Git) -> tuple[Path, str]:
    """Where the job runs in the task's worktree, and its branch. Safe to repeat."""
    project, root = base_folder(home, job), home.path / "worktrees" / job.task
    # The home's own tag keeps two buses that share a repository off each other's branches.
    branch = f"bus/{job.task}-{home.host.rpartition('-')[2]}"
    if not (root / ".git").exists():
        # Forced, as git still counts a worktree that someone deleted by hand.
        known = git(project, "branch", "--list", branch)
        where = ["--force", str(root), branch] if known else ["-b", branch, str(root)]
        git(project, "worktree", "add", *where)
    elif job.stage is Stage.DEVELOP and not git(root, "status", "--porcelain"):
        with suppress(Refused):  # it has commits of its own; otherwise it catches up since Refine
            head = git(project, "rev-parse", "HEAD")
            git(root, "merge", "--ff-only", "--no-overwrite-ignore", head)
    path = Path(job.worktree or root / git(project, "rev-parse", "--show-prefix"))
    path.mkdir(parents=True, exist_ok=True)
    return path, branch


def remove_if_spent(path: Path, branch: str) -> bool:
    """Only when that loses nothing: no stray file, not even an ignored one, and all merged."""
    try:
        root = Path(git(path, "rev-parse", "--show-toplevel"))
        if git(root, "status", "--porcelain", "--ignored", "-uall", "--ignore-submodules=none"):
            return False
        main = Path(git(root, "worktree", "list", "--porcelain").splitlines()[0].partition(" ")[2])
        for tip in (git(root, "rev-parse", "HEAD"), branch):
            git(main, "merge-base", "--is-ancestor", tip, "HEAD")
        git(main, "worktree", "remove", str(root))
        git(main, "branch", "--delete", branch)
    except Refused:
        return not path.exists()
    return True


def snapshot(home: Home, job: Assignment, cwd: Path, git: Git) -> str:
    """Changes when the repository does, but for what the bus writes there. Empty outside one."""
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


def git_command(cwd: Path, *args: str) -> list[str]:
    return ["git", "--no-optional-locks", "-C", str(cwd), *args]


def git_output(command: list[str], status: int, stdout: bytes, stderr: str) -> str:
    """What a finished `git_command` printed. Raises if it failed."""
    if status:
        raise Refused(f"git {command[4]} failed in {command[3]}: {stderr.strip()}")
    return os.fsdecode(stdout).removesuffix("\n")


def git(cwd: Path, *args: str) -> str:
    """Run git outside any run, for upkeep. No hook runs, so none can hang or see our secrets."""
    command = git_command(cwd, *args)
    plain = ["git", "-c", f"core.hooksPath={os.devnull}", "-c", "core.fsmonitor=false"]
    try:
        done = subprocess.run(
            [*plain, *command[1:]],
            capture_output=True,
            stdin=subprocess.DEVNULL,
            timeout=UPKEEP_TIMEOUT,
            check=False,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise Refused(f"git could not be run in {cwd}: {error}") from None
    return git_output(command, done.returncode, done.stdout, done.stderr.decode(errors="replace"))
