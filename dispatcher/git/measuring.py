"""Count the files and lines that a task's branch changes."""

import re
from pathlib import Path
from typing import Any

from bus.base.run_git import Git, attempt
from bus.store.models import CheckoutRow

_DIFF = "diff", "--shortstat", "--find-renames", "--no-ext-diff", "--no-textconv", "--no-relative"
_WORDS = {"files": "file", "added": "insertion", "removed": "deletion"}


def measure(git: Git, row: CheckoutRow, commit: str | None = None) -> dict[str, Any]:
    """Return the record's `head`, `span`, `files`, `added` and `removed`, as they are now."""
    folder = Path(row.repository)
    head = commit or git(folder, "rev-parse", "--verify", f"refs/heads/{row.branch}")
    fork = row.base and attempt(git, folder, "merge-base", f"refs/heads/{row.base}", head)
    if not fork:  # it has no base, or has lost it
        fork = git(folder, "merge-base", row.start or "HEAD", head)
    counts = _counts(git(folder, *_DIFF, fork, head, "--"))
    return {"head": head, "span": f"{fork}..{head}"} | counts


def measure_staged(git: Git, root: Path, row: CheckoutRow) -> dict[str, Any]:
    """Return the counts for work that could not be committed."""
    since = row.base and attempt(git, root, "merge-base", f"refs/heads/{row.base}", "HEAD")
    return _counts(git(root, *_DIFF, "--cached", since or row.start or "HEAD", "--"))


def _counts(summary: str) -> dict[str, Any]:
    found = {word: int(number) for number, word in re.findall(r"(\d+) ([a-z]+?)s?\b", summary)}
    return {name: found.get(word, 0) for name, word in _WORDS.items()}
