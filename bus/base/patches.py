"""Compare two commits with git's plumbing, which runs no configured program and ignores the
user's diff settings. Callers hold no transaction meanwhile."""

import os
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from tempfile import TemporaryFile
from threading import Timer
from typing import NamedTuple

from bus.base import run_git
from bus.errors import Refused

TIMEOUT = 30  # seconds

_SETTINGS = {
    "core.attributesFile": os.devnull,
    "core.quotePath": "false",
    "diff.suppressBlankEmpty": "false",
    "merge.conflictStyle": "merge",
    "merge.renormalize": "false",
}
_DIFF = "diff-tree", "-r", "-M", "-l1000", "--indent-heuristic", "--ignore-submodules=none"
_STATUSES = {"A": "added", "D": "deleted", "R": "renamed"}


class Span(NamedTuple):
    repository: Path
    start: str  # a commit or a tree
    head: str


@dataclass(slots=True)
class ChangedFile:
    path: str  # a byte that is not UTF-8 shows as \xNN
    old_path: str
    status: str  # added, deleted, renamed or modified
    old_mode: str
    mode: str
    old_blob: str
    blob: str
    added: int = 0  # lines
    removed: int = 0
    binary: bool = False
    unreviewed: bool = False  # there has been a review, and the file has changed since


def files(span: Span, paths: Sequence[str] = (), *, counts: bool = True) -> list[ChangedFile]:
    return [file for file, _ in _list(span, paths, counts=counts)]


def names_for(span: Span, path: str) -> list[str]:
    """Return the paths that select a changed file or folder, with both ends of its renames."""
    path, names = path.removeprefix("./").rstrip("/"), set()
    for file, real in _all_names(span):
        if any(f"{name}/".startswith(f"{path}/") for name in (file.path, file.old_path)):
            names |= {path if name.startswith(f"{path}/") else name for name in real}
    return sorted(names)


def patch(span: Span, paths: Sequence[str], limit: int, *options: str) -> bytes:
    """Return up to `limit` bytes of the patch."""
    words = *_DIFF, "--patch", "--full-index", *options, span.start, span.head, "--", *paths
    return plumbing(span.repository, *words, limit=limit)


def since(span: Span, earlier: str) -> Span:
    """Narrow a span to what came after an earlier head, leaving out what the base brought since.

    The earlier work is merged with the base again, so a resolved conflict shows as its markers
    being replaced. That stores a tree, which nothing refers to.
    """
    folder = span.repository
    if run_git.is_ancestor(run_git.git, folder, span.start, earlier):
        return span._replace(start=earlier)
    disabled = overriding(folder, r"^merge\..*\.driver$", "false")
    words = "merge-tree", "--write-tree", earlier, span.start
    try:
        printed = plumbing(folder, *words, settings=disabled, allowed=(0, 1))  # 1: conflicts
        tree = printed[:65].split()
    except Refused:
        tree = []
    if not tree:
        raise Refused(f"Comparing with {earlier[:12]} needs that commit, and git 2.38 or later.")
    return span._replace(start=tree[0].decode())


def overriding(folder: Path, pattern: str, value: str) -> dict[str, str]:
    """Return settings that give `value` to each configured key that matches."""
    keys = run_git.attempt(run_git.git, folder, "config", "--name-only", "--get-regexp", pattern)
    return dict.fromkeys((keys or "").splitlines(), value)


@lru_cache(2)  # the board asks for one file after another
def _all_names(span: Span) -> list[tuple[ChangedFile, set[str]]]:
    return _list(span, (), counts=False)


def _list(span: Span, paths: Sequence[str], *, counts: bool) -> list[tuple[ChangedFile, set[str]]]:
    """Return each file, with its names as the file system has them."""
    formats = ("--raw", "--numstat") if counts else ("--raw",)
    output = plumbing(span.repository, *_DIFF, "-z", *formats, span.start, span.head, "--", *paths)
    fields, found = iter(output.split(b"\0")), []
    while (field := next(fields)).startswith(b":"):
        old_mode, mode, old_blob, blob, letter = field[1:].decode().split()
        status, old = _STATUSES.get(letter[0], "modified"), next(fields)
        new = next(fields) if status == "renamed" else old
        path, old_path = (name.decode(errors="backslashreplace") for name in (new, old))
        file = ChangedFile(path, old_path, status, old_mode, mode, old_blob, blob)
        found.append((file, {os.fsdecode(old), os.fsdecode(new)}))
    for file, _ in found if counts else ():
        added, removed, _name = field.split(b"\t", 2)
        file.binary = added == b"-"
        if not file.binary:
            file.added, file.removed = int(added), int(removed)
        for _field in range(3 if file.status == "renamed" else 1):
            field = next(fields)
    return found


def plumbing(
    folder: Path,
    *words: str,
    limit: int = -1,
    settings: dict[str, str] | None = None,
    variables: dict[str, str] | None = None,
    allowed: tuple[int, ...] = (0,),
) -> bytes:
    """Return git's output, and stop git once `limit` bytes have been read."""
    environment = {
        name: value
        for name, value in run_git.environment().items()
        if name != "GIT_DIFF_OPTS" and not name.endswith("_PATHSPECS")
    } | (variables or {})
    options = ["--literal-pathspecs", "--no-replace-objects"]
    # Unlike -c, this takes a key that has "=" in it.
    for number, (key, value) in enumerate((_SETTINGS | (settings or {})).items()):
        environment[variable := f"BUS_GIT_{number}"] = value
        options.append(f"--config-env={key}={variable}")
    command = run_git.command(folder, *options, *words)
    with (
        TemporaryFile() as errors,
        subprocess.Popen(command, stdout=subprocess.PIPE, stderr=errors, env=environment) as git,
    ):
        assert git.stdout
        (timer := Timer(TIMEOUT, git.kill)).start()
        try:
            if len(output := git.stdout.read(limit)) == limit or git.wait() in allowed:
                return output
        finally:
            timer.cancel()
            git.kill()
        errors.seek(0)
        said = errors.read(2000).decode(errors="replace").strip()
    raise run_git.GitFailed(folder, words, git.returncode, said or f"It took over {TIMEOUT} s.")
