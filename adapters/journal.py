"""Changes to several files that all happen or none does. Every `bus install` goes through one."""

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
    tidy: Callable[[], object] = lambda: None  # once all have been made


class Journal:
    """An old file stays beside the new under another name, so undoing needs no room on the disk."""

    def __init__(self) -> None:
        self._entries: list[_Entry] = []
        self.stuck: list[Path] = []  # what could not be undone

    def write(self, file: Path, text: str, mode: int = PRIVATE) -> None:
        """`mode` is for a new file. A link stays a link, and a read-only file is refused."""
        with _blaming(file):
            target = file.resolve()
            if not target.exists():
                self.make_folder(target.parent)
                self._entries.append(_Entry(file, partial(_delete, target)))
                save(target, text)
                target.chmod(mode)
            elif target.read_bytes() != text.encode():
                if not target.stat().st_mode & stat.S_IWUSR:
                    raise OSError(errno.EACCES, "it is read-only")
                old = _beside(target)
                try:
                    old.hardlink_to(target)
                except OSError:  # not every file system has hard links
                    self._copy(target, old)
                self._entries.append(_Entry(file, partial(_put_back, old, target), old.unlink))
                save(target, text)

    def remove(self, path: Path) -> None:
        """A file, a link or a whole folder, if it is there."""
        with _blaming(path):
            if path.is_dir() and not path.is_symlink():
                for child in list(path.iterdir()):
                    self.remove(child)
                self.remove_if_empty(path)
            elif os.path.lexists(path):
                old = path.rename(_beside(path))
                self._entries.append(_Entry(path, partial(old.rename, path), old.unlink))

    def remove_if_empty(self, folder: Path) -> None:
        self._entries.append(_Entry(folder, tidy=folder.rmdir))

    def move(self, source: Path, target: Path) -> None:
        with _blaming(source):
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
        kept = len(self._entries)
        try:
            yield
        except BaseException:
            while len(self._entries) > kept:
                entry = self._entries.pop()
                try:
                    entry.undo()
                except OSError:
                    self.stuck.append(entry.path)
            raise

    def commit(self) -> None:
        for entry in self._entries:
            with suppress(OSError):
                entry.tidy()

    def _copy(self, source: Path, target: Path) -> None:
        self._entries.append(_Entry(target, partial(_delete, target)))
        if source.is_dir() and not source.is_symlink():
            shutil.copytree(source, target, symlinks=True)
        else:
            shutil.copy2(source, target, follow_symlinks=False)


@contextmanager
def all_or_nothing() -> Iterator[Journal]:
    """If the block raises, even by Ctrl-C, whatever it did through the journal is undone."""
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
def _blaming(path: Path) -> Iterator[None]:
    """Name the file that the person knows, and not a temporary one."""
    try:
        yield
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), str(path)) from error


def _beside(path: Path) -> Path:
    return path.with_name(f".bus-{os.urandom(4).hex()}.old")


def _put_back(old: Path, file: Path) -> None:
    if not old.samefile(file):
        old.replace(file)
    old.unlink(missing_ok=True)


def _delete(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
