"""Wake other processes on this machine. Each listener is a datagram socket in one folder."""

import os
import socket
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path


class PokeListener:
    def __init__(self, folder: Path, topic: str) -> None:
        folder.mkdir(mode=0o700, exist_ok=True)
        self._path = folder / f"{topic}.{os.urandom(6).hex()}"
        self._socket = _datagram_socket()
        self._socket.bind(str(self._path))

    def fileno(self) -> int:
        return self._socket.fileno()

    def drain(self) -> None:
        with suppress(BlockingIOError):
            while True:
                self._socket.recv(1)

    def close(self) -> None:
        self._path.unlink(missing_ok=True)
        self._socket.close()


def poke(folder: Path, topics: Collection[str]) -> None:
    """Wake the topics' listeners. Never blocks or raises, as the commit has already happened."""
    with suppress(OSError):
        names = [name for name in os.listdir(folder) if name.partition(".")[0] in topics]  # noqa: PTH208
        if not names:
            return
        with _datagram_socket() as sender:
            for name in names:
                try:
                    sender.sendto(b"!", f"{folder}/{name}")
                except ConnectionRefusedError:
                    (folder / name).unlink(missing_ok=True)  # its listener was killed
                except OSError:
                    pass  # it has just closed, or its queue is full


def _datagram_socket() -> socket.socket:
    sock = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
    sock.setblocking(False)
    return sock
