"""Bring into a new worktree what git leaves out: untracked files, and submodules."""

import os
import shutil
from collections.abc import Iterable, Sequence
from pathlib import Path, PurePosixPath
from tempfile import NamedTemporaryFile

from bus.base.run_git import Git, attempt

INCLUDE_FILE = ".worktreeinclude"


def wanted(git: Git, source: Path, project: Path, patterns: Sequence[str]) -> list[str]:
    """List a checkout's files to copy. `project` is the folder in it that `patterns` start from."""
    found = []
    if patterns:
        globs = (f":(glob){project / one}{inside}" for one in patterns for inside in ("", "/**"))
        found += _untracked(git, source, "--", *globs)
    if (source / INCLUDE_FILE).is_file():
        ignored = {*_untracked(git, source, "--ignored", "--exclude-standard", "--directory")}
        for path in _included(git, source):
            if {path, *(f"{folder}/" for folder in PurePosixPath(path).parents)} & ignored:
                found.append(path)
    return found


def _included(git: Git, source: Path) -> list[str]:
    with NamedTemporaryFile() as rules:  # git takes a lone CR for no line end
        rules.write(b"\n".join((source / INCLUDE_FILE).read_bytes().splitlines()))
        rules.flush()
        return _untracked(git, source, "--ignored", f"--exclude-from={rules.name}")


def _untracked(git: Git, source: Path, *options: str) -> list[str]:
    return git(source, "ls-files", "-z", "--others", *options).split("\0")[:-1]


def copy(source: Path, root: Path, paths: Iterable[str], home: Path) -> None:
    """Copy each file whole or not at all. Nothing is overwritten, or taken from the bus's home."""
    draft = root.with_name(f".{root.name}.copy")
    for path in paths:
        old, new = source / path, root / path
        escapes = not new.parent.resolve().is_relative_to(root.resolve())
        in_home = old.is_relative_to(home) and not source.is_relative_to(home)
        if path.endswith("/") or os.path.lexists(new) or escapes or in_home:
            continue
        draft.unlink(missing_ok=True)
        if old.is_symlink() and not (target := Path(os.path.realpath(old))).is_relative_to(source):
            draft.symlink_to(target)  # a relative link would lead elsewhere from here
        else:
            shutil.copy2(old, draft, follow_symlinks=False)
        new.parent.mkdir(parents=True, exist_ok=True)
        draft.replace(new)


def submodules(git: Git, source: Path, root: Path) -> None:
    """Check out the submodules that `source` has checked out, from there, so with no network."""
    if not (root / ".gitmodules").is_file():
        return
    listed = attempt(git, root, "config", "-zf", ".gitmodules", "--get-regexp", r"\.path$") or ""
    for key, _, path in (line.partition("\n") for line in listed.split("\0")[:-1]):
        if (source / path / ".git").exists():
            url = f"{key.removesuffix('.path')}.url={source / path}"
            local = "-c", url, "-c", "protocol.file.allow=always"
            git(root, *local, "submodule", "update", "--checkout", "--", path)
            submodules(git, source / path, root / path)
