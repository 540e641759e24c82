"""Tell a bot's work from the files that were copied in, or that `setup` or `verify` left."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from stat import S_ISDIR

from bus.base import git_status
from bus.base.files import save
from bus.base.git import git_folder
from bus.base.git_status import Entry
from bus.base.run_git import Git
from bus.store.kv import from_json, to_json

FILE = "crossbus.json"


@dataclass
class Notes:
    """What the bus has done in a worktree. They are in its git folder, so they go when it does."""

    copied: bool = False
    set_up: bool = False
    catching_up: bool = False
    # Paths that are not work: for good, or while a file keeps this size and time.
    left: dict[str, str | None] = field(default_factory=dict)
    before: list[str] | None = None  # while a command runs, the work that was there already
    # What may be deleted with the worktree: ignored paths that a command made, and any copied
    # file that has not changed since it was set up.
    made: list[str] = field(default_factory=list)
    set_up_at: float = 0
    # Any other ignored file is a bot's, unless a run found it there or it is newer than the last.
    strays: list[str] = field(default_factory=list)
    ran_until: float = 0
    unchecked_since: str | None = None  # the commits after this one went past a hook's refusal


def load(root: Path) -> Notes:
    file = git_folder(root) / FILE
    return from_json(Notes, file.read_text()) if file.exists() else Notes()


def note(root: Path, **changes: object) -> None:
    save(git_folder(root) / FILE, to_json(vars(load(root)) | changes))


def is_leftover(root: Path, notes: Notes, entry: Entry) -> bool:
    if entry.conflicted or not notes.left:
        return False
    if stamp := notes.left.get(entry.path):
        return stamp == _stamp(root / entry.path)
    folders = (f"{folder}/" for folder in PurePosixPath(entry.path).parents)
    return entry.is_new and any(path in notes.left for path in (entry.path, *folders))


def work(root: Path, entries: list[Entry]) -> list[Entry]:
    notes = load(root)
    return [entry for entry in entries if not is_leftover(root, notes, entry)]


def watch(git: Git, root: Path) -> None:
    """Begin to count all that changes as left by a command, until `collect`."""
    if load(root).before is None:
        entries = work(root, git_status.read(git, root, folders=True).entries)
        note(root, before=[entry.path for entry in entries] + _ignored(git, root))


def collect(git: Git, root: Path) -> None:
    """Record what has changed since `watch`, if anything is being watched."""
    notes = load(root)
    if notes.before is not None:
        before = set(notes.before)
        for entry in work(root, git_status.read(git, root, folders=True).entries):
            if entry.path not in before and notes.left.get(entry.path, "") is not None:
                whole = entry.path.endswith("/")
                notes.left[entry.path] = None if whole else _stamp(root / entry.path)
        made = {*notes.made, *_ignored(git, root)} - (before - {*notes.made})
        note(root, left=notes.left, made=sorted(made), before=None)


def give_way(git: Git, root: Path, commit: str) -> None:
    """Undo the leftovers, such as a rewritten lockfile, that merging `commit` would overwrite."""
    if not (notes := load(root)).left:
        return
    listing = "diff", "-z", "--name-only", "--no-renames", "--no-relative", f"HEAD...{commit}", "--"
    incoming = {*git(root, *listing).split("\0")}
    for entry in git_status.read(git, root).entries:
        if (
            entry.path in incoming
            and notes.left.get(entry.path)
            and is_leftover(root, notes, entry)
        ):
            if entry.is_new:
                (root / entry.path).unlink()
            else:
                git(root, "checkout-index", "--force", "--index", "--", entry.path)


def ignored_strays(git: Git, root: Path) -> Iterator[str]:
    """Yield the ignored files that no run or command made, and the copies that have been edited."""
    notes = load(root)
    made, known = {*notes.made}, {*notes.strays}
    for top in _ignored(git, root):
        if not made.isdisjoint((top, *(f"{folder}/" for folder in PurePosixPath(top).parents))):
            continue
        for file in (root / top).rglob("*") if top.endswith("/") else [root / top]:
            path = str(file.relative_to(root))
            with suppress(FileNotFoundError):
                if S_ISDIR((found := file.lstat()).st_mode):
                    continue
                if path in notes.left:
                    if found.st_mtime > notes.set_up_at:
                        yield path
                # Unlike its mtime, this is new if the file was moved in or unpacked.
                elif path in known or found.st_ctime > notes.ran_until:
                    yield path


def _ignored(git: Git, root: Path) -> list[str]:
    """List the ignored paths. A folder that is ignored as a whole is one."""
    listed = git(root, "status", "--porcelain", "-z", "-unormal", "--ignored=matching").split("\0")
    return [entry[3:] for entry in listed if entry.startswith("!! ")]


def _stamp(file: Path) -> str:
    try:
        return f"{(found := file.lstat()).st_size} {found.st_mtime_ns}"
    except OSError:
        return "gone"
