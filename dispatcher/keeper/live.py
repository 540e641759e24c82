"""A process whose stdin stays open, and is fed whatever is appended to its folder's input file.

Once a watcher has the pid, it may send orders as lines of JSON:

    {"read": N}       there may be more input; answer {"output": SIZE} once stdout is over N bytes
    {"turn": {...}}   go on in another run's folder; the keys are those of a start
    {"end": true}     close its stdin, and end its group if it has not exited soon after
"""

import json
import os
import select
import signal
import socket
from contextlib import ExitStack, suppress
from typing import Any

from dispatcher.keeper.child import TICK, Child
from dispatcher.keeper.files import CHUNK
from dispatcher.keeper.groups import signal_group

EXIT_TIME = 2.0  # seconds that it has to save its session and exit by itself


class LiveChild(Child):
    def __init__(self, request: dict[str, Any], watcher: socket.socket, cleanup: ExitStack) -> None:
        self._unread: dict[socket.socket, bytes] = {}  # by watcher, the start of its next order
        self._listening: dict[int, socket.socket] = {}
        self._reader_at: int | None = None
        self._signals: list[tuple[float, int]] = []  # when to send each
        super().__init__(request, watcher, cleanup)
        self.announce(pid=self.pid)

    def _open_stdin(self, request: dict[str, Any], cleanup: ExitStack) -> int:
        self._input, self._fed = os.open(request["stdin"], os.O_RDONLY), 0
        cleanup.callback(lambda: os.close(self._input))
        theirs, ours = os.pipe()
        os.set_blocking(ours, False)
        self._stdin = cleanup.enter_context(os.fdopen(ours, "wb", buffering=0))
        self._poller.register(ours, select.POLLOUT)
        return theirs

    def _copy(self, timeout: float = TICK) -> None:
        for watcher in set(self._watchers) - self._unread.keys():
            self._unread[watcher], self._listening[watcher.fileno()] = b"", watcher
            self._poller.register(watcher, select.POLLIN)
        super()._copy(timeout)
        if self._reader_at is not None and self._stdout.size > self._reader_at:
            self._reader_at = None
            self.announce(output=self._stdout.size)
        if self._signals and self._clock() > self._signals[0][0]:
            signal_group(self.pid, self._signals.pop(0)[1])

    def _read(self, source: int) -> None:
        if source in self._pipes:
            super()._read(source)
        elif source in self._listening:
            self._take_orders(self._listening[source])
        else:
            self._feed()

    def _take_orders(self, watcher: socket.socket) -> None:
        data = b""
        with suppress(ConnectionError):
            data = watcher.recv(CHUNK)
        if not data:
            self._poller.unregister(watcher)
        *lines, self._unread[watcher] = (self._unread[watcher] + data).split(b"\n")
        for order in map(json.loads, lines):
            if "turn" in order:
                self._move(order["turn"])
            elif "end" in order:
                self._end()
            else:
                self._reader_at = order["read"]
                self._feed()

    def _feed(self) -> None:
        """Write as much of the input as the pipe takes, and wait for room only if more is left."""
        if self._stdin.closed:
            return
        try:
            while data := os.pread(self._input, CHUNK, self._fed):
                self._fed += os.write(self._stdin.fileno(), data)
        except BlockingIOError:
            self._poller.register(self._stdin, select.POLLOUT)
            return
        except BrokenPipeError:
            pass
        self._stop_feeding()

    def _stop_feeding(self) -> None:
        with suppress(KeyError):
            self._poller.unregister(self._stdin)

    def _move(self, request: dict[str, Any]) -> None:
        self._append(self._status, b"exit 0\n")
        self._close_files()
        self._assign(request)
        self._retry(lambda: self._open_files(request))
        self._append(self._status, self._started)
        earlier, self._input = self._input, os.open(request["stdin"], os.O_RDONLY)
        os.close(earlier)
        self._fed, self._reader_at = 0, None
        self.announce(pid=self.pid, moved=True)

    def _end(self) -> None:
        if not self._stdin.closed:
            self._stop_feeding()
            self._stdin.close()
            late = self._clock() + EXIT_TIME
            self._signals = [(late, signal.SIGTERM), (late + self.grace, signal.SIGKILL)]
