"""Commit what a bot has left in its worktree. Safe to repeat after any step."""

import re
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from bus.base import git_status
from bus.base.git import common_folder, git_folder
from bus.base.git_status import Entry, Status
from bus.base.run_git import Git, GitFailed, TooSlow, attempt, update_index
from bus.base.text import one_line
from bus.errors import Refused
from bus.work import leftovers
from dispatcher.git import mending

SIGNING_TIME = 20  # seconds

_REFUSED = (
    "A git hook refused to commit the work:\n{}\n"
    'If it objects to the message, end the answer with a line "Commit: YOUR MESSAGE".'
)
_MARKER = re.compile(rb"^(?:<{7,}|>{7,})(?: .*)?(?=\r?$)", re.MULTILINE)


class NotCommitted(Refused):
    """The work is still in the worktree."""

    def __init__(self, why: str, *, fixable: bool) -> None:
        super().__init__(why)
        self.fixable = fixable  # by the bot


def commit(
    git: Git, root: Path, found: Status, bot: str, message: str, *, hooks: bool = True
) -> bool:
    """Commit the work among the changes, and conclude any merge. False if there was none."""
    merging = mending.is_merging(root)
    if unresolved := _unresolved(git, root, found, merging=merging):
        why = f"Conflict markers remain in {names(unresolved)}. Resolve them by editing."
        raise NotCommitted(why, fixable=True)
    work = leftovers.work(root, found.entries)
    wanted = {*work} - {*left_out(work)}
    unwanted = [one.path for one in found.entries if one.staged == "A" and one not in wanted]
    # A submodule's commit may exist only here, so its link changes only if the bot staged that.
    unstaged = [one for one in wanted if one.unstaged != "." and not one.repository]
    gone = [one.path for one in unstaged if one.unstaged == "D" and not one.conflicted]
    present = sorted({one.path for one in unstaged} - {*gone})
    update_index(git, root, gone if merging else gone + unwanted, present)
    if not (merging or wanted):
        return False
    text = ["--no-edit", "--cleanup=strip"] if merging else ["--cleanup=whitespace", "-m", message]
    try:
        as_someone(git, root, bot, "commit", "--quiet", "--allow-empty", *text, hooks=hooks)
    except GitFailed as error:
        if error.status != 1:
            raise
        raise NotCommitted(_REFUSED.format(error.output), fixable=True) from None
    return True


def commit_unfinished(git: Git, root: Path, found: Status, bot: str, message: str) -> None:
    """Commit half-done work even if a hook refuses. `check_again` then gives the hook its say."""
    try:
        commit(git, root, found, bot, message)
    except NotCommitted:
        leftovers.note(root, unchecked_since=leftovers.load(root).unchecked_since or found.head)
        commit(git, root, git_status.read(git, root), bot, message, hooks=False)


def check_again(git: Git, root: Path) -> None:
    """Show the pre-commit hook all the work since it was overruled, as if that were staged."""
    if not (since := leftovers.load(root).unchecked_since):
        return
    # A second git folder for the same files, whose HEAD is the earlier commit.
    with TemporaryDirectory(dir=git_folder(root)) as folder:
        Path(folder, "HEAD").write_text(since)
        Path(folder, "commondir").write_bytes(bytes(common_folder(root)))
        shutil.copy2(git_folder(root) / "index", folder)
        place = "--git-dir", folder, "--work-tree", str(root)
        try:
            git(root, *place, "hook", "run", "--ignore-missing", "pre-commit", hooks=True)
        except GitFailed as error:
            raise NotCommitted(_REFUSED.format(error.output), fixable=True) from None
    leftovers.note(root, unchecked_since=None)


def left_out(work: Sequence[Entry]) -> Iterator[Entry]:
    """Yield the nested repositories and changed submodules, which a commit here cannot hold."""
    declared = any(entry.path == ".gitmodules" for entry in work)
    for entry in work:
        if entry.repository and (entry.staged in "?." or (entry.is_new and not declared)):
            yield entry


def as_someone(git: Git, cwd: Path, bot: str, *args: str, hooks: bool = False) -> str:
    """Run a git command that commits: as the user, or as the bot if git has no identity."""
    _try_signing(git, cwd)
    try:
        return git(cwd, *args, hooks=hooks)
    except GitFailed as error:
        if error.status == 1 or attempt(git, cwd, "var", "GIT_COMMITTER_IDENT"):
            raise
    identity = "-c", f"user.name={bot}", "-c", f"user.email={bot}@crossbus.invalid"
    return git(cwd, *identity, *args, hooks=hooks)


def _try_signing(git: Git, cwd: Path) -> None:
    """Raise if signing waits for a person. The commit itself has no limit, as hooks may be slow."""
    if attempt(git, cwd, "config", "--type=bool", "commit.gpgSign") != "true":
        return
    try:
        git(cwd, "commit-tree", "-S", "-m", "Trial", "HEAD^{tree}", timeout=SIGNING_TIME)
    except TooSlow:
        why = f"Signing took over {SIGNING_TIME} s, perhaps at a signing prompt. Unlock the key."
        raise GitFailed(cwd, ("commit",), 128, why) from None
    except GitFailed:
        pass  # the commit will say why


def names(paths: Sequence[str]) -> str:
    return one_line(", ".join(paths), 500)


def _unresolved(git: Git, root: Path, found: Status, *, merging: bool) -> list[str]:
    """List the files that had a conflict, even if staged since, and still have its markers."""
    paths = {entry.path for entry in found.entries if entry.conflicted}
    if merging:
        staged = git(root, "ls-files", "-z", "--resolve-undo").split("\0")[:-1]
        paths |= {line.partition("\t")[2] for line in staged}
    return [path for path in sorted(paths) if _has_new_markers(git, root, path)]


def _has_new_markers(git: Git, root: Path, path: str) -> bool:
    file = root / path
    if file.is_symlink() or not file.is_file() or not (found := _MARKER.findall(file.read_bytes())):
        return False
    # A file may be about conflicts, and have had such lines all along.
    sides = (attempt(git, root, "cat-file", "blob", f"{x}:{path}") for x in ("HEAD", "MERGE_HEAD"))
    old = [_MARKER.findall((side or "").encode(errors="surrogateescape")) for side in sides]
    return any(found.count(line) > max(one.count(line) for one in old) for line in {*found})
