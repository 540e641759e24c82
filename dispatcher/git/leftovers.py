"""Tell a bot's work from the files that were copied in, or that `setup` or `verify` left."""

from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from bus.base.files import save
from bus.base.git import git_folder
from bus.base.run_git import Git
from bus.store.kv import from_json, to_json
from dispatcher.git import status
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
    # What may be deleted with the worktree: ignored paths that a command made, and any copied
    # file that has not changed since it was set up.
    made: list[str] = field(default_factory=list)
    set_up_at: float = 0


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
        note(root, before=[entry.path for entry in entries] + _ignored(git, root))


def collect(git: Git, root: Path) -> None:
    """Record what has changed since `watch`, if anything is being watched."""
    notes = load(root)
    if notes.before is not None:
        before = set(notes.before)
        for entry in work(root, status.read(git, root, folders=True).entries):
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
    for entry in status.read(git, root).entries:
        if (
            entry.path in incoming
            and notes.left.get(entry.path)
            and is_leftover(root, notes, entry)
        ):
            if entry.is_new:
                (root / entry.path).unlink()
            else:
                git(root, "checkout-index", "--force", "--index", "--", entry.path)


def has_ignored_strays(git: Git, root: Path) -> bool:
    """Whether an ignored file is neither a command's, nor a copy that is still as it was."""
    notes = load(root)
    made = {*notes.made}
    options = "-z", "--others", "--ignored", "--exclude-standard"
    for path in git(root, "ls-files", *options).split("\0")[:-1]:
        folders = (f"{folder}/" for folder in PurePosixPath(path).parents)
        is_copy = path in notes.left and (root / path).lstat().st_mtime <= notes.set_up_at
        if not is_copy and made.isdisjoint((path, *folders)):
            return True
    return False


def _ignored(git: Git, root: Path) -> list[str]:
    """List the ignored paths. A folder that is ignored as a whole is one."""
    listed = git(root, "status", "--porcelain", "-z", "-unormal", "--ignored=matching").split("\0")
    return [entry[3:] for entry in listed if entry.startswith("!! ")]


def _stamp(file: Path) -> str:
    try:
        return f"{(found := file.lstat()).st_size} {found.st_mtime_ns}"
    except OSError:
        return "gone"
