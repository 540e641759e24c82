"""Where a worker runs: a folder that the user chose, a project, or a git worktree of its own."""

import hashlib
import subprocess
from pathlib import Path

from bus.dispatch import Assignment
from bus.errors import Refused
from bus.home import Home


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
    return job.settings.worktree or job.board.worktree


def make_worktree(home: Home, job: Assignment) -> tuple[Path, str]:
    """The task's worktree and its branch. Safe to repeat."""
    repository = base_folder(home, job)
    path = home.path / "worktrees" / job.task
    # The home's own tag keeps two buses that share a repository off each other's branches.
    branch = f"bus/{job.task}-{home.host.rpartition('-')[2]}"
    if not (path / ".git").exists():
        known = git(repository, "branch", "--list", branch)
        target = [str(path), branch] if known else ["-b", branch, str(path)]
        git(repository, "worktree", "add", *["--force"] * bool(known), *target)
    return path, branch


def remove_if_spent(path: Path, branch: str) -> bool:
    """Only when that loses nothing: no stray file, not even an ignored one, and all merged."""
    if not path.exists():
        return True
    try:
        if git(path, "status", "--porcelain", "--ignored", "--untracked-files=all"):
            return False
        head = git(path, "rev-parse", "HEAD").decode().strip()
        main = Path(git(path, "worktree", "list", "--porcelain").decode().splitlines()[0][9:])
        for tip in (head, branch):
            git(main, "merge-base", "--is-ancestor", tip, "HEAD")
        git(main, "worktree", "remove", str(path))
        git(main, "branch", "--delete", branch)
    except Refused:
        return not path.exists()
    return True


def fingerprint(cwd: Path, ignore: str | None) -> str:
    """Changes when anything in the repository does. Empty outside one."""
    scope = ["--", ":/", *[f":(exclude){ignore}"] * bool(ignore)]
    try:
        digest = hashlib.sha256(git(cwd, "status", "--porcelain=v2", "--branch", "-uall", *scope))
        changed = git(cwd, "ls-files", "-z", "--modified", "--others", "--exclude-standard", *scope)
    except Refused:
        return ""
    for name in changed.decode(errors="surrogateescape").split("\0")[:-1]:
        if (file := cwd / name).is_file():
            digest.update(f"{file.stat().st_size} {file.stat().st_mtime_ns}".encode())
    return digest.hexdigest()


def git(cwd: Path, *args: str) -> bytes:
    command = ["git", "--no-optional-locks", "-C", str(cwd), *args]
    try:
        done = subprocess.run(command, capture_output=True, stdin=subprocess.DEVNULL, check=False)
    except FileNotFoundError:
        raise Refused("git is not installed.") from None
    if done.returncode:
        raise Refused(
            f"git {args[0]} failed in {cwd}: {done.stderr.decode(errors='replace').strip()}"
        )
    return done.stdout
