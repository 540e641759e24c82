"""Notice that files or branches may have changed, without running git."""

from collections.abc import Iterable
from pathlib import Path

from bus.base.git import common_folder

Stamp = tuple[int, ...]


class Watch:
    def __init__(self, files: Iterable[Path]) -> None:
        self._stamps = {file: _stamp(file) for file in files}

    def has_changed(self) -> bool:
        return any(_stamp(file) != stamp for file, stamp in self._stamps.items())


def ref_files(repository: Path, branch: str) -> list[Path]:
    """List the files of which one changes whenever the branch moves."""
    names = f"refs/heads/{branch}", f"refs/heads/{branch}.lock", "packed-refs", "reftable"
    return [common_folder(repository) / name for name in names]


def _stamp(file: Path) -> Stamp:
    try:
        found = file.lstat()
    except OSError as error:
        return (error.errno or 0,)
    return found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns
