"""Move a branch from one commit to another, together with the files of its checkouts."""

import shlex
from collections.abc import Sequence
from pathlib import Path

from bus.base.run_git import Git, attempt
from dispatcher.git import obstacles

# git runs this while it holds the locks on the branch and on HEAD, having checked the old commit.
# So nobody can commit or switch halfway, and if the files cannot be updated the branch stays.
_HOOK = """#!/bin/sh
test "$1" = prepared || exit 0
unset GIT_DIR GIT_WORK_TREE
for root in {roots}; do
    cd "$root" && test "$(git symbolic-ref HEAD)" = {ref} || exit 1
    git update-index -q --ignore-submodules --refresh
    git read-tree -m -u --no-recurse-submodules {old} {new} || exit 1
done
"""


def move(
    git: Git, hooks: Path, repository: Path, roots: Sequence[Path], ref: str, old: str, new: str
) -> None:
    """Compare and swap, or raise `GitFailed`. `hooks` is a folder to write in.

    It is one command, so the keeper sees it through even if the daemon dies.
    """
    changed = obstacles.changed(git, repository, old, new)
    # After a crash, a checkout may have the files already.
    behind = [str(root) for root in roots if changed & obstacles.not_staged_as(git, root, new)]
    hooks.mkdir(parents=True, exist_ok=True)
    hook = hooks / "reference-transaction"
    words = {"roots": shlex.join(behind), "ref": shlex.quote(ref)}
    hook.write_text(_HOOK.format(old=old, new=new, **words), errors="surrogateescape")
    hook.chmod(0o700)
    expected = old if attempt(git, repository, "show-ref", "--verify", ref) else ""  # or unborn
    update = "update-ref", "--no-deref", "-m", "bus merge: Fast-forward", ref, new, expected
    git(roots[0] if roots else repository, "-c", f"core.hooksPath={hooks}", *update)
