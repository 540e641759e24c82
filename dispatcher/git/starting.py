"""Choose what a task's branch starts from and merges into."""

import os
from pathlib import Path
from typing import NamedTuple

from bus.base.run_git import Git, attempt, is_ancestor
from bus.base.states import WorkState
from bus.errors import Refused
from bus.queue.bases import Start
from bus.store.models import CheckoutRow
from dispatcher.git.commits import as_someone

_FIRST = "Begin with no files"


class Branches(NamedTuple):
    tips: dict[str, str]  # commits, by name
    current: str | None


class Origin(NamedTuple):
    base: str | None
    sources: dict[str, str]  # commits by name: it starts at the first, and merges the others
    pinned: bool = False  # it starts at one commit, and follows no branch


def branches(git: Git, folder: Path) -> Branches:
    listed = git(folder, "for-each-ref", "--format=%(HEAD) %(objectname) %(refname)", "refs/heads")
    tips, current = {}, None
    for line in filter(None, listed.split("\n")):
        commit, name = line[2:].split(" refs/heads/")
        tips[name] = commit
        current = name if line[0] == "*" else current
    return Branches(tips, current)


def choose(
    git: Git, folder: Path, known: Branches, start: Start, after: list[CheckoutRow]
) -> Origin:
    """Prefer `--base`, then the work that it comes after, then the sender's branch or commit."""
    tips, ref = known.tips, start.ref
    if after and not start.chosen:
        ended = WorkState.MERGED, WorkState.DISCARDED
        names = [x.base if x.state in ended or x.branch not in tips else x.branch for x in after]
        bases = [ref] if start.asker else []
        base = next((x for x in (*bases, after[0].base, known.current) if x in tips), None)
        if sources := {name: tips[name] for name in (*names, *bases) if name and name in tips}:
            return Origin(base, sources)
    if ref and ref in tips:
        return Origin(ref, {ref: tips[ref]})
    if commit := ref and _commit(git, folder, ref):
        # It merges into a branch only if that would bring in nothing but its own work.
        name = str(ref).partition("/")[2]
        base = name if name in tips else known.current
        fits = base and (base == name or is_ancestor(git, folder, commit, tips[base]))
        return Origin(base if fits else None, {str(ref): commit}, pinned=True)
    if start.chosen:
        raise Refused(f"{folder} has no branch or commit {ref!r} to start from.")
    if known.current:
        return Origin(known.current, {known.current: tips[known.current]})
    if commit := _commit(git, folder, "HEAD"):
        return Origin(None, {"HEAD": commit}, pinned=True)
    empty = git(folder, "hash-object", "-w", "-t", "tree", os.devnull)
    first = as_someone(git, folder, "bus", "commit-tree", "-m", _FIRST, empty)
    return Origin(git(folder, "symbolic-ref", "--short", "HEAD"), {"HEAD": first}, pinned=True)


def began_empty(git: Git, row: CheckoutRow) -> bool:
    """Whether the branch starts at the commit that stood in for a repository's first."""
    shown = attempt(git, Path(row.repository), "rev-list", "-1", "--format=%P%s", str(row.start))
    return shown == f"commit {row.start}\n{_FIRST}"


def _commit(git: Git, folder: Path, ref: str) -> str | None:
    return attempt(git, folder, "rev-parse", "--verify", "--end-of-options", f"{ref}^{{commit}}")
