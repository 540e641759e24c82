"""Spawn one process, and copy its output to its folder."""

import errno
import fcntl
import json
import os
import select
import signal
import socket
import subprocess
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any

from dispatcher.keeper.files import CHUNK, OutputFile
from dispatcher.keeper.groups import end_group, signal_group

TICK = 0.05  # seconds between polls of what has no descriptor to wait on
KILLED = 128 + signal.SIGKILL
STDOUT, STDERR = range(2)


class Child:
    """One process, from its spawning until its exit status is in its folder."""

    def __init__(self, request: dict[str, Any], watcher: socket.socket, cleanup: ExitStack) -> None:
        self.grace: float = request["grace"]
        self._stalled_for = 0.0
        self._overflowed = False
        self._watchers = [watcher]
        self._pipes: dict[int, int] = {}  # each one's index in `_files`
        self._poller = select.poll()
        self._assign(request)
        cleanup.callback(self._close_files)
        self._process = self._spawn(request, cleanup)
        self.pid = self._process.pid
        self._started = f"started {self.pid} {request['boot']}\n".encode()

    @property
    def overrun(self) -> float:
        """Seconds past its timeout."""
        return self._clock() - self._deadline

    def add_watcher(self, connection: socket.socket) -> None:
        send(connection, pid=self.pid)
        self._watchers.append(connection)

    def announce(self, **event: object) -> bool:
        """Send an event to every watcher. Return False if none is left."""
        return sum(send(watcher, **event) for watcher in self._watchers) > 0

    def close_watchers(self) -> None:
        for watcher in self._watchers:
            watcher.close()

    def follow(self) -> int | None:
        """Copy its output and end its group. Return the exit status, or None if it was killed."""
        self._append(self._status, self._started)
        code = self._await_exit()
        until = self._clock() + self.grace
        while STDOUT in self._pipes.values() and self._clock() < until:
            self._copy()  # its children may still be writing the answer
        end_group(self.pid, self.grace, self._copy)
        self._copy(0)
        if self._overflowed:
            code = KILLED
        status = None
        if code != -signal.SIGKILL:
            status = 128 - code if code < 0 else code
            self._append(self._status, f"exit {status}\n".encode())
        for file in self._files:
            self._retry(file.restore)
        return status

    def _assign(self, request: dict[str, Any]) -> None:
        """Take the run's folder, token and limits from a request."""
        self.folder: str = request["folder"]
        self.token: str = request["token"]
        self._deadline: float = self._clock() + request["timeout"]
        self._stdout = OutputFile(self.folder, "stdout", request["limits"][STDOUT])
        self._stderr = OutputFile(self.folder, "stderr", request["limits"][STDERR])
        self._settings = OutputFile(self.folder, "settings")
        self._status = OutputFile(self.folder, "status")
        # The status is written last, so that an exit status means the output is complete.
        self._files = self._stdout, self._stderr, self._settings, self._status

    def _open_files(self, request: dict[str, Any]) -> None:
        fcntl.flock(self._status.open(), fcntl.LOCK_EX)
        self._stdout.open()
        self._settings.write(request["settings"].encode(), 0)

    def _close_files(self) -> None:
        for file in self._files:
            file.close()

    def _open_stdin(self, request: dict[str, Any], cleanup: ExitStack) -> int:
        # A file, so that a worker never acts on half a message, even if we are killed.
        return os.open(request["stdin"], os.O_RDONLY)

    def _await_exit(self) -> int:
        """Copy output until the process has exited, and return its return code."""
        # Most commands end within a tick, and their watcher then need not wake for the pid.
        announce_at, announced = time.monotonic() + TICK, False
        while (self._pipes or not announced) and self._process.poll() is None:
            if not announced and time.monotonic() >= announce_at:
                announced = True
                self.announce(pid=self.pid)
            if self._pipes:
                self._copy()
            else:
                time.sleep(1e-5)
        return self._process.wait()

    def _spawn(self, request: dict[str, Any], cleanup: ExitStack) -> subprocess.Popen[Any]:
        with ExitStack() as theirs:
            theirs.callback(os.close, folder_lock := os.open(self.folder, os.O_RDONLY))
            fcntl.flock(folder_lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            self._open_files(request)
            theirs.callback(os.close, stdin := self._open_stdin(request, cleanup))
            outputs = []
            for stream in (STDOUT, STDERR):
                ours, output = os.pipe()
                cleanup.callback(os.close, ours)
                theirs.callback(os.close, output)
                outputs.append(output)
                self._pipes[ours] = stream
                self._poller.register(ours, select.POLLIN)

            # Not posix_spawn, which cannot start a session in conda's builds of Python.
            spawn = partial(
                subprocess.Popen,
                stdin=stdin,
                stdout=outputs[STDOUT],
                stderr=outputs[STDERR],
                pass_fds=[folder_lock],
                cwd=request["cwd"],
                env=request["env"],
                start_new_session=True,
            )
            try:
                return spawn(request["argv"])
            except OSError as error:
                if error.errno != errno.ENOEXEC:
                    raise
            return spawn(["/bin/sh", *request["argv"]])  # a script with no #! line

    def _copy(self, timeout: float = TICK) -> None:
        for source, _ in self._poller.poll(timeout * 1000):
            self._read(source)

    def _read(self, source: int) -> None:
        file = self._files[self._pipes[source]]
        if not (data := os.read(source, CHUNK)):
            self._poller.unregister(source)
            del self._pipes[source]
            return
        self._append(file, data[: file.limit + 1 - file.size])
        if file.size > file.limit:
            self._overflowed = True
            signal_group(self.pid, signal.SIGKILL)

    def _append(self, file: OutputFile, data: bytes) -> None:
        offset = file.size
        self._retry(lambda: file.write(data, offset))

    def _retry(self, write: Callable[[], None]) -> None:
        """Retry a write until it works. Meanwhile the process blocks, and its timeout is paused."""
        stalled = False
        while True:
            try:
                write()
                break
            except OSError as error:
                if not stalled:
                    why = f"{self.folder} cannot be written: {error.strerror}"
                    self.announce(pid=self.pid, stalled=why)
                stalled = True
                time.sleep(TICK)
                self._stalled_for += TICK
        if stalled:
            self.announce(stalled=None)

    def _clock(self) -> float:
        return time.monotonic() - self._stalled_for


def send(connection: socket.socket, /, **event: object) -> bool:
    try:
        connection.sendall(json.dumps(event).encode() + b"\n")
    except OSError:
        return False
    return True
