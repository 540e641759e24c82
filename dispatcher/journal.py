"""A file of JSON lines that a turn appends to, and that a replay of the turn does not repeat."""

import json
from pathlib import Path


class Journal:
    """Skips as many appends as the file has whole lines already."""

    def __init__(self, path: Path) -> None:
        self._file = path.open("a+b")
        self._file.seek(0)
        self.ahead = size = 0  # lines that have yet to be replayed
        for line in self._file:
            if line.endswith(b"\n"):
                self.ahead, size = self.ahead + 1, size + len(line)
        self._file.truncate(size)

    def append(self, record: object) -> None:
        if self.ahead:
            self.ahead -= 1
        else:
            self._file.write(json.dumps(record).encode() + b"\n")
            self._file.flush()

    def close(self) -> None:
        self._file.close()
