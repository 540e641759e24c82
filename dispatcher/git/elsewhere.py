"""Notice work that someone merged, squashed or rebased into its base without the bus."""

from contextlib import suppress
from pathlib import Path

from bus.base import git_status
from bus.base.run_git import Git, attempt, git, is_ancestor
from bus.core import lookup
from bus.core.caller import Caller
from bus.errors import Refused
from bus.store.models import CheckoutRow
from bus.work import leftovers, merge_jobs, snapshots, worktrees
from dispatcher.git import measuring, mending
from dispatcher.git.watching import Watch, ref_files

_ANYONE = "-c", "user.name=bus", "-c", "user.email=bus@crossbus.invalid"


class Lookout:
    """Runs git for a task only when its record, its branch or its base has changed."""

    def __init__(self, caller: Caller) -> None:
        self._caller = caller
        self._looked: dict[tuple[object, ...], Watch] = {}

    def look(self) -> None:
        looked: dict[tuple[object, ...], Watch] = {}
        for row in self._caller(merge_jobs.left_unmerged):
            key = row.id, row.base, row.head
            with suppress(OSError, ValueError, Refused):  # its repository is gone
                if (watch := self._looked.get(key)) and not watch.has_changed():
                    looked[key] = watch
                    continue
                folder = Path(row.repository)
                looked[key] = Watch(
                    ref_files(folder, str(row.base)) + ref_files(folder, row.branch)
                )
                root = worktrees.root(self._caller.store.home, lookup.task_ref(row.id))
                if head := merged_head(git, root, row):
                    self._caller(merge_jobs.merged_elsewhere, row, head)
                elif not (row.head or row.files):  # an earlier release never counted it
                    counts = measuring.measure(git, row, snapshots.take(str(root), row.branch))
                    self._caller(worktrees.record_size, row.id, counts)
        self._looked = looked


def tip(git: Git, repository: str, branch: str | None) -> str | None:
    return attempt(git, Path(repository), "show-ref", "--verify", "--hash", f"refs/heads/{branch}")


def has_uncommitted(git: Git, root: Path) -> bool:
    return mending.is_linked(root) and bool(
        mending.is_merging(root) or leftovers.work(root, git_status.read(git, root).entries)
    )


def merged_head(git: Git, root: Path, row: CheckoutRow) -> str | None:
    """Return the branch's head, if the base has all of the task's work."""
    head = tip(git, row.repository, row.branch) or row.head
    base = tip(git, row.repository, row.base)
    contained = (
        head and base and head != row.start and _contains(git, Path(row.repository), base, head)
    )
    return head if contained and not has_uncommitted(git, root) else None


def _contains(git: Git, folder: Path, base: str, head: str) -> bool:
    if is_ancestor(git, folder, head, base):
        return True
    fork = attempt(git, folder, "merge-base", base, head)
    if fork in (None, base):
        return False
    merged = attempt(git, folder, "merge-tree", "--write-tree", base, head)
    if merged is not None:
        return merged == git(folder, "rev-parse", f"{base}^{{tree}}")
    # It conflicts, perhaps only with what came after it: look for its patches, apart or as one.
    whole = "commit-tree", "--no-gpg-sign", "-m", "Squash", "-p", str(fork), f"{head}^{{tree}}"
    return any(
        not git(folder, "rev-list", "--cherry-pick", "--right-only", f"{base}...{one}")
        for one in (head, git(folder, *_ANYONE, *whole))
    )
