"""The files that the keeper writes in a process's folder."""

import os
import sys
from pathlib import Path

CHUNK = 2**20  # more than a pipe holds, so one read empties it


class OutputFile:
    """A file in a process's folder. Its methods can be called again after an OSError."""

    def __init__(self, folder: str, name: str, limit: int = sys.maxsize) -> None:
        self.limit = limit
        self.size = 0
        self._folder = folder
        self._path = f"{folder}/{name}"
        self._descriptor: int | None = None

    def open(self) -> int:
        if self._descriptor is None:
            self._descriptor = self._create()
        return self._descriptor

    def write(self, data: bytes, offset: int) -> None:
        written = 0
        while written < len(data):
            written += os.pwrite(self.open(), data[written:], offset + written)
        self.size = offset + written

    def restore(self) -> None:
        """Recreate the file if someone has deleted it."""
        if self._descriptor is None or os.access(self._path, os.F_OK):
            return
        try:
            with os.fdopen(self._create(), "wb") as copy:
                for offset in range(0, self.size, CHUNK):
                    copy.write(os.pread(self._descriptor, CHUNK, offset))
        except OSError:
            Path(self._path).unlink(missing_ok=True)
            raise

    def close(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)

    def _create(self) -> int:
        flags = os.O_RDWR | os.O_CREAT
        try:
            return os.open(self._path, flags, 0o600)
        except FileNotFoundError:
            Path(self._folder).mkdir(parents=True, exist_ok=True)
            return os.open(self._path, flags, 0o600)
