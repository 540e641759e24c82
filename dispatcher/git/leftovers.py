"""Tell a bot's work from the files that were copied in, or that `setup` or `verify` left."""

from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from bus.base.files import save
from bus.base.git import git_folder
from bus.store.kv import from_json, to_json
from dispatcher.git import status
from dispatcher.git.running import Git
from dispatcher.git.status import Entry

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
        entries = work(root, status.read(git, root, folders=True).entries)
        note(root, before=[entry.path for entry in entries])


def collect(git: Git, root: Path) -> None:
    """Record what has changed since `watch`, if anything is being watched."""
    notes = load(root)
    if notes.before is not None:
        before = set(notes.before)
        for entry in work(root, status.read(git, root, folders=True).entries):
            if entry.path not in before and notes.left.get(entry.path, "") is not None:
                whole = entry.path.endswith("/")
                notes.left[entry.path] = None if whole else _stamp(root / entry.path)
        note(root, left=notes.left, before=None)


def _stamp(file: Path) -> str:
    try:
        return f"{(found := file.lstat()).st_size} {found.st_mtime_ns}"
    except OSError:
        return "gone"
