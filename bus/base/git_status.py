"""Read `git status`."""

from pathlib import Path
from typing import NamedTuple

from bus.base.run_git import Git

_OPTIONS = "--porcelain=v2", "-z", "--branch", "--no-ahead-behind", "--no-renames"
_FIELDS_BEFORE_PATH = {"1": 8, "u": 10}


class Entry(NamedTuple):
    path: str  # a folder's ends in "/"
    staged: str = "?"  # git's letter for the change; "." for none, "?" if it is untracked
    unstaged: str = "?"
    conflicted: bool = False
    repository: bool = False  # a submodule, or a repository nested in this one

    @property
    def is_new(self) -> bool:
        return self.staged in "?A" and not self.conflicted


class Status(NamedTuple):
    head: str
    branch: str | None  # none if HEAD is detached
    entries: list[Entry]


def read(git: Git, root: Path, *options: str, folders: bool = False) -> Status:
    """With `folders`, a wholly untracked folder is one entry."""
    headers, entries = {}, []
    untracked = "-unormal" if folders else "-uall"
    for line in git(root, "status", *_OPTIONS, *options, untracked).split("\0")[:-1]:
        if line[0] == "#":
            _, name, value = line.split(" ", 2)
            headers[name] = value
        elif line[0] == "?":
            entries.append(Entry(line[2:], repository=line.endswith("/") and not folders))
        else:
            kind, letters, submodule, *_, path = line.split(" ", _FIELDS_BEFORE_PATH[line[0]])
            entries.append(Entry(path, letters[0], letters[1], kind == "u", submodule[0] == "S"))
    branch = headers["branch.head"]
    return Status(headers["branch.oid"], None if branch == "(detached)" else branch, entries)
