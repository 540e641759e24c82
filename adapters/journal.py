"""Atomic changes to several files, with an undo journal. Every `bus install` uses one."""

import errno
import os
import shutil
import stat
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from bus.base.files import PRIVATE, save
from bus.errors import ConfigError

PUBLIC = 0o644


class _Entry(NamedTuple):
    path: Path
    undo: Callable[[], object] = lambda: None
    cleanup: Callable[[], object] = lambda: None  # runs at commit


class Journal:
    """Records how to undo each change. Old files stay until commit, so undoing needs no space."""

    def __init__(self) -> None:
        self._entries: list[_Entry] = []
        self.stuck: list[Path] = []  # paths that could not be restored

    def write(self, file: Path, text: str, mode: int = PRIVATE) -> None:
        """Write a file, following a symlink and refusing a read-only file. `mode` is for a new one."""
        with _reporting_as(file):
            target = file.resolve()
            if not target.exists():
                self.make_folder(target.parent)
                self._entries.append(_Entry(file, partial(_delete, target)))
                save(target, text)
                target.chmod(mode)
            elif target.read_bytes() != text.encode():
                if not target.stat().st_mode & stat.S_IWUSR:
                    raise OSError(errno.EACCES, "it is read-only")
                old = _backup_path(target)
                try:
                    old.hardlink_to(target)
                except OSError:  # not every file system has hard links
                    self._copy(target, old)
                self._entries.append(_Entry(file, partial(_restore, old, target), old.unlink))
                save(target, text)

    def remove(self, path: Path) -> None:
        """Remove a file, a link or a whole folder, if it exists."""
        with _reporting_as(path):
            if path.is_dir() and not path.is_symlink():
                for child in list(path.iterdir()):
                    self.remove(child)
                self.remove_if_empty(path)
            elif os.path.lexists(path):
                old = path.rename(_backup_path(path))
                self._entries.append(_Entry(path, partial(old.rename, path), old.unlink))

    def remove_if_empty(self, folder: Path) -> None:
        self._entries.append(_Entry(folder, cleanup=folder.rmdir))

    def move(self, source: Path, target: Path) -> None:
        with _reporting_as(source):
            try:
                source.rename(target)
            except OSError as error:
                if error.errno != errno.EXDEV:
                    raise
                self._copy(source, target)
                self.remove(source)
            else:
                self._entries.append(_Entry(source, partial(target.rename, source)))

    def make_folder(self, folder: Path) -> None:
        for missing in reversed([one for one in (folder, *folder.parents) if not one.is_dir()]):
            missing.mkdir()
            self._entries.append(_Entry(missing, missing.rmdir))

    @contextmanager
    def undoing_on_error(self) -> Iterator[None]:
        start = len(self._entries)
        try:
            yield
        except BaseException:
            while len(self._entries) > start:
                entry = self._entries.pop()
                try:
                    entry.undo()
                except OSError:
                    self.stuck.append(entry.path)
            raise

    def commit(self) -> None:
        for entry in self._entries:
            with suppress(OSError):
                entry.cleanup()

    def _copy(self, source: Path, target: Path) -> None:
        self._entries.append(_Entry(target, partial(_delete, target)))
        if source.is_dir() and not source.is_symlink():
            shutil.copytree(source, target, symlinks=True)
        else:
            shutil.copy2(source, target, follow_symlinks=False)


@contextmanager
def all_or_nothing() -> Iterator[Journal]:
    """Yield a journal, and undo its changes if the block raises, even on Ctrl-C."""
    journal = Journal()
    try:
        with journal.undoing_on_error():
            yield journal
    except OSError as error:
        why = f"{error.filename}: {error.strerror}"
        if stuck := ", ".join(map(str, journal.stuck)):
            raise ConfigError(f"{why}. All was put back but {stuck}.") from None
        raise ConfigError(f"Nothing was changed, because of {why}.") from None
    journal.commit()


@contextmanager
def _reporting_as(path: Path) -> Iterator[None]:
    """Make an OSError name `path`, which the user knows, rather than a temporary file."""
    try:
        yield
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), str(path)) from error


def _backup_path(path: Path) -> Path:
    return path.with_name(f".bus-{os.urandom(4).hex()}.old")


def _restore(old: Path, file: Path) -> None:
    if not old.samefile(file):
        old.replace(file)
    old.unlink(missing_ok=True)


def _delete(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
