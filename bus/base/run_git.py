"""The one way to run git: through the keeper in a run (`Steps.git`), or else by `git` here."""

import os
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

from bus.errors import Refused

TIMEOUT = 300  # seconds, outside a run
PATHS_AT_ONCE = 1000

# None unsets a variable. Nobody is there to answer an editor or a prompt.
ENVIRONMENT = {
    "LANGUAGE": "en",
    "GIT_EDITOR": "true",
    "GIT_TERMINAL_PROMPT": "0",
    **dict.fromkeys(("GPG_TTY", "GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR")),
}
# An agent can write a worktree's config. And a `gc` in the background would be killed halfway.
_SETTINGS = ("core.fsmonitor=false", "color.ui=false", "gc.auto=0", "maintenance.auto=false")


class Git(Protocol):
    def __call__(
        self, cwd: Path, *args: str, hooks: bool = False, timeout: float | None = None
    ) -> str:
        """Return what git printed, or raise `GitFailed`. `args` may begin with `-c KEY=VALUE`."""


class GitFailed(Refused):
    def __init__(self, cwd: Path, args: tuple[str, ...], status: int, output: str) -> None:
        name = next(word for word in args[::2] if word != "-c")
        super().__init__(f"git {name} failed in {cwd}: {output}")
        self.status, self.output = status, output


class TooSlow(Refused):
    """git was killed at its timeout."""


def command(cwd: Path, *args: str, hooks: bool = False) -> list[str]:
    settings = _SETTINGS if hooks else (*_SETTINGS, f"core.hooksPath={os.devnull}")
    options = (word for setting in settings for word in ("-c", setting))
    return ["git", "--no-optional-locks", "-C", str(cwd), *options, *args]


def environment() -> dict[str, str]:
    """Return this process's environment, as git should have it."""
    return {name: value for name, value in (os.environ | ENVIRONMENT).items() if value is not None}


def output(cwd: Path, args: tuple[str, ...], status: int, stdout: bytes, stderr: str) -> str:
    """Return what a finished `command` printed, or raise if it failed."""
    if status:
        said = stderr.strip() or stdout[-2000:].decode(errors="replace").strip()
        raise GitFailed(cwd, args, status, said)
    return os.fsdecode(stdout).removesuffix("\n")


def git(cwd: Path, *args: str, hooks: bool = False, timeout: float | None = None) -> str:
    """Run git outside any run, where nothing can cancel it. Hooks would see the daemon's secrets."""
    try:
        done = subprocess.run(
            command(cwd, *args, hooks=hooks),
            capture_output=True,
            stdin=subprocess.DEVNULL,
            env=environment(),
            timeout=timeout or TIMEOUT,
            check=False,
        )
    except subprocess.TimeoutExpired as error:
        raise TooSlow(f"git took over {error.timeout:g} s in {cwd}.") from None
    except OSError as error:
        raise Refused(f"git could not be run in {cwd}: {error}") from None
    return output(cwd, args, done.returncode, done.stdout, done.stderr.decode(errors="replace"))


def attempt(git: Git, cwd: Path, *args: str) -> str | None:
    """Return what git printed, or None if it failed."""
    try:
        return git(cwd, *args)
    except GitFailed:
        return None


def update_index(git: Git, root: Path, gone: Sequence[str], present: Sequence[str]) -> None:
    """Take some paths out of the index, and stage others as they are on disk."""
    for options, paths in (["--force-remove"], gone), (["--add", "--remove", "--replace"], present):
        for start in range(0, len(paths), PATHS_AT_ONCE):
            git(root, "update-index", *options, "--", *paths[start : start + PATHS_AT_ONCE])


def is_ancestor(git: Git, cwd: Path, commit: str, of: str) -> bool:
    return attempt(git, cwd, "merge-base", "--is-ancestor", commit, of) is not None
