"""Fill a run's BUS_FILES, and attach what it leaves in BUS_OUT. This runs on the run's own thread."""

import os
import shutil
import stat
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path

from bus.base import file_names, own_folders
from bus.base.states import Outcome
from bus.base.text import one_line
from bus.core import attachments, file_store
from bus.core.attachments import File
from bus.core.caller import Caller
from bus.errors import Invalid
from bus.queue.runs import Result
from bus.work import run_files
from bus.work.assignments import Assignment
from bus.work.run_files import Given

MOST_LISTED = 100  # files in a prompt
MOST_NOTICED = 10  # entries that a notice names
MOST_ENTRIES = 10_000  # of any kind in BUS_OUT, beyond those that could be attached


def prepare(caller: Caller, job: Assignment, given: Given, kept: list[File]) -> str:
    """Make the folders, with nothing from before but `kept`. Return the text that names them."""
    files, out = job.folders(caller.store.home)
    if job.agent or job.has_files or given:
        _make_empty(files)
    _make_empty(out)
    listing = add(caller, job, given)
    if not job.agent:
        return listing
    os.utime(out.parent)  # maintenance goes by its age
    holds = ", ".join(path.name for path in _unpack(caller, kept, out))
    state = f"which holds what you left there: {holds}" if holds else "which is empty now"
    return f"{listing}\n\n[To attach files to your answer, put them in {out}, {state}.]"


def add(caller: Caller, job: Assignment, given: Given) -> str:
    """Put more files in BUS_FILES, and return the text that names them."""
    if not given:
        return ""
    folder = job.folders(caller.store.home).files
    folder.mkdir(parents=True, exist_ok=True)  # a running agent may have deleted it
    lines = []
    for (file, answer), path in zip(given.items(), _unpack(caller, given, folder), strict=True):
        what = f"File from the answer to message {answer}" if answer else "Attached file"
        lines.append(f"\n[{what}: {path}{f' (id {file.id})' if job.agent else ''}]")
    if len(lines) > MOST_LISTED:
        lines[MOST_LISTED:] = [f"\n[{len(lines) - MOST_LISTED:,} more are in {folder}]"]
    return "\n" + "".join(lines)


def collect(caller: Caller, job: Assignment, result: Result) -> Result:
    """Attach the regular files in BUS_OUT to an answer, and empty it. A notice names the rest."""
    out = job.folders(caller.store.home).out
    with suppress(OSError):
        if not os.listdir(out):  # noqa: PTH208 (the usual case, so it must be quick)
            return result
    entries = dict(islice(_entries(out), job.limits.max_files + MOST_ENTRIES))
    regular = {path: found for path, found in entries.items() if stat.S_ISREG(found.st_mode)}
    paths = sorted(regular)
    names = file_names.distinct("-".join(path.relative_to(out).parts) for path in paths)
    sizes = [(name, regular[path].st_size) for name, path in zip(names, paths, strict=True)]
    left_out = {path: _why_not(found) for path, found in entries.items() if path not in regular}
    files, had = [], caller(run_files.unpacked, job.token)
    try:
        attachments.check(job.limits, sizes)
        for name, path in zip(names, paths, strict=True):
            try:
                files.append(_store(caller, name, path, had))
            except (PermissionError, FileNotFoundError) as error:
                left_out[path] = str(error.strerror)
        caller(run_files.attach, job.token, files)
    except Invalid as error:
        return Result(Outcome.UNUSABLE, f"BUS_OUT cannot be attached. {error}", result.usage)
    _make_empty(out)
    if not left_out:
        return result
    named = [f"{one_line(path.name)} ({why})" for path, why in sorted(left_out.items())]
    more = f", and {len(named) - MOST_NOTICED:,} more" if len(named) > MOST_NOTICED else ""
    notice = f"[Not attached: {', '.join(named[:MOST_NOTICED])}{more}.]"
    return replace(result, review=True, notice=f"{result.notice} {notice}".strip())


def discard_given(caller: Caller, job: Assignment) -> None:
    """Delete the copies in BUS_FILES, once a run has ended."""
    if job.agent or job.has_files:
        with suppress(OSError):
            _make_empty(job.folders(caller.store.home).files)


def _unpack(caller: Caller, files: Iterable[File], folder: Path) -> list[Path]:
    names = file_names.distinct((file.name for file in files), os.listdir(folder))  # noqa: PTH208
    for file, name in zip(files, names, strict=True):
        file_names.write(folder / name, file_store.read(caller, file))
    return [folder / name for name in names]


def _store(caller: Caller, name: str, path: Path, had: list[File]) -> File:
    """Store a file, unless it is one that the run `had`, unchanged."""
    with own_folders.open_without_links(path) as stream:
        size = os.fstat(stream.fileno()).st_size
        for file in (file for file in had if (file.name, file.size) == (name, size)):
            if all(data == stream.read(len(data)) for data in file_store.read(caller, file)):
                return file
            stream.seek(0)
        blocks = iter(partial(stream.read, file_store.BATCH_BYTES), b"")
        return file_store.store(caller, name, blocks)


def _entries(top: Path) -> Iterator[tuple[Path, os.stat_result]]:
    """Yield all that is under a folder, but for the folders that can be read. Follows no link."""
    pending = [top]
    while pending:
        with suppress(FileNotFoundError):
            found = (path := pending.pop()).lstat()
            if stat.S_ISDIR(found.st_mode) and os.access(path, os.R_OK | os.X_OK):
                pending += path.iterdir()
            else:
                yield path, found


def _why_not(found: os.stat_result) -> str:
    if stat.S_ISDIR(found.st_mode):
        return "a folder that cannot be read"
    return "a link" if stat.S_ISLNK(found.st_mode) else "not a regular file"


def _make_empty(folder: Path) -> None:
    """Make a folder, or empty it in place, as a warm process may be standing in it."""
    with suppress(FileExistsError):
        folder.mkdir(parents=True)
        return
    if not stat.S_ISDIR(folder.lstat().st_mode):
        folder.unlink()
        folder.mkdir()
    folder.chmod(0o700)
    for parent, names, _ in os.walk(folder):  # a read-only folder could not be emptied
        for path in (Path(parent, name) for name in names):
            if not path.is_symlink():
                path.chmod(0o700)
    for path in folder.iterdir():
        if stat.S_ISDIR(path.lstat().st_mode):
            shutil.rmtree(path)
        else:
            path.unlink()
