"""The keeper: a small process that spawns every worker, owns its pipes and outlives the daemon.

Each daemon starts one, which exits once that daemon has gone and its last process has ended. It
is run as a script and uses only the standard library, so an upgrade does not disturb it.

A client connects and sends one line of JSON:

    {"start": {...}}     spawn a process; the keys are those that `Child` reads
    {"watch": FOLDER}    follow one that is running; the keeper hangs up if it has none there
    {"list": true}       get the pid of each, by folder

It then gets lines of JSON: {"pid": N}, any number of {"stalled": WHY or null}, and
{"status": N or null}. A process that cannot be spawned gives only {"error": [ERRNO, TEXT, FILE]}.
"""

import errno
import fcntl
import json
import os
import select
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

TICK = 0.05  # seconds between looks at what has no descriptor to wait on
UNATTENDED = 5.0  # seconds between checks on processes that no daemon is watching
CHUNK = 2**20  # more than a pipe holds, so one read empties it
KILLED = 128 + signal.SIGKILL


def signal_group(group: int, number: int) -> bool:
    """Signal a process group. False if it is empty."""
    try:
        os.killpg(group, number)
    except (ProcessLookupError, PermissionError):
        return False
    return True


def end_group(group: int, grace: float, pause: Callable[[], object] | None = None) -> None:
    """Send SIGTERM, and SIGKILL after the grace. Returns when the group is empty."""
    for number, patience in ((signal.SIGTERM, grace), (signal.SIGKILL, 1)):
        if not signal_group(group, number):
            return
        deadline = time.monotonic() + patience
        while signal_group(group, 0) and time.monotonic() < deadline:
            pause() if pause else time.sleep(0.01)


class File:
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
        """Put the file back, if someone has deleted it."""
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


class Child:
    """One process, from its spawning until its exit status is in its folder."""

    def __init__(self, request: dict[str, Any], cleanup: ExitStack) -> None:
        self.folder: str = request["folder"]
        self.token: str = request["token"]
        self.grace: float = request["grace"]
        self._deadline: float = time.monotonic() + request["timeout"]
        self._stalled_for = 0.0
        self._flooded = False
        self._watchers: list[socket.socket] = []
        self._pipes: dict[int, File] = {}
        self._poller = select.poll()
        self._stdout = File(self.folder, "stdout", request["limits"][0])
        self._stderr = File(self.folder, "stderr", request["limits"][1])
        self._settings = File(self.folder, "settings")
        self._status = File(self.folder, "status")
        # The status comes last, so that it never vouches for output that is not there.
        self._files = self._stdout, self._stderr, self._settings, self._status
        for file in self._files:
            cleanup.callback(file.close)
        self._process = self._spawn(request, cleanup)
        self.pid = self._process.pid
        self._started = f"started {self.pid} {request['boot']}\n".encode()

    @property
    def overrun(self) -> float:
        """Seconds past its timeout."""
        return self._clock() - self._deadline

    def add_watcher(self, connection: socket.socket) -> None:
        _send(connection, pid=self.pid)
        self._watchers.append(connection)

    def is_watched(self) -> bool:
        return self.announce()

    def announce(self, **event: object) -> bool:
        """Tell every watcher. False if none is left."""
        return sum(_send(watcher, **event) for watcher in self._watchers) > 0

    def hang_up(self) -> None:
        for watcher in self._watchers:
            watcher.close()

    def follow(self) -> int | None:
        """Copy its output and end its group. Gives the exit status, or None if it was killed."""
        self._append(self._status, self._started)
        while self._pipes and self._process.poll() is None:
            self._copy()
        code = self._process.wait()
        until = self._clock() + self.grace
        while self._stdout in self._pipes.values() and self._clock() < until:
            self._copy()  # its children may still be writing the answer
        end_group(self.pid, self.grace, self._copy)
        self._copy(0)
        status = KILLED if self._flooded else None if code == -signal.SIGKILL else code
        if status is not None:
            status = 128 - status if status < 0 else status
            self._append(self._status, f"exit {status}\n".encode())
        for file in self._files:
            self._persist(file.restore)
        return status

    def _spawn(self, request: dict[str, Any], cleanup: ExitStack) -> "subprocess.Popen[bytes]":
        with ExitStack() as theirs:
            theirs.callback(os.close, family := os.open(self.folder, os.O_RDONLY))
            fcntl.flock(family, fcntl.LOCK_EX | fcntl.LOCK_NB)
            fcntl.flock(self._status.open(), fcntl.LOCK_EX)
            self._stdout.open()
            self._settings.write(request["settings"].encode(), 0)
            # A file, so that a worker never acts on half a message, even if we are killed.
            theirs.callback(os.close, stdin := os.open(request["stdin"], os.O_RDONLY))
            outputs = []
            for file in (self._stdout, self._stderr):
                ours, output = os.pipe()
                cleanup.callback(os.close, ours)
                theirs.callback(os.close, output)
                outputs.append(output)
                self._pipes[ours] = file
                self._poller.register(ours, select.POLLIN)

            def spawn(argv: list[str]) -> "subprocess.Popen[bytes]":
                return subprocess.Popen(
                    argv,
                    stdin=stdin,
                    stdout=outputs[0],
                    stderr=outputs[1],
                    pass_fds=[family],
                    start_new_session=True,
                    cwd=request["cwd"],
                    env=request["env"],
                )

            try:
                return spawn(request["argv"])
            except OSError as error:
                if error.errno != errno.ENOEXEC:
                    raise
            return spawn(["/bin/sh", *request["argv"]])  # a script with no #! line

    def _copy(self, patience: float = TICK) -> None:
        for pipe, _ in self._poller.poll(patience * 1000):
            file = self._pipes[pipe]
            if not (data := os.read(pipe, CHUNK)):
                self._poller.unregister(pipe)
                del self._pipes[pipe]
                continue
            self._append(file, data[: file.limit + 1 - file.size])
            if file.size > file.limit:
                self._flooded = True
                signal_group(self.pid, signal.SIGKILL)

    def _append(self, file: File, data: bytes) -> None:
        offset = file.size
        self._persist(lambda: file.write(data, offset))

    def _persist(self, write: Callable[[], None]) -> None:
        """Try until it works. Meanwhile the process blocks on its pipe, and its clock stops."""
        stalled = False
        while True:
            try:
                write()
                break
            except OSError as error:
                if not stalled:
                    self.announce(stalled=f"{self.folder} cannot be written: {error.strerror}")
                stalled = True
                time.sleep(TICK)
                self._stalled_for += TICK
        if stalled:
            self.announce(stalled=None)

    def _clock(self) -> float:
        return time.monotonic() - self._stalled_for


class Keeper:
    def __init__(self, server: socket.socket, overseer: list[str]) -> None:
        self._server = server
        self._overseer = overseer
        self._children: dict[str, Child] = {}
        self._lock = threading.Lock()

    def serve(self) -> None:
        """Answer clients until the daemon, which holds our stdin, has gone and nothing runs."""
        threading.Thread(target=self._oversee, daemon=True).start()
        poller, orphaned = select.poll(), False
        poller.register(self._server, select.POLLIN)
        poller.register(0, select.POLLIN)
        while self._children or not orphaned:
            for source, _ in poller.poll(TICK * 1000 if orphaned else None):
                if source == 0:
                    poller.unregister(0)
                    orphaned = True
                    continue
                try:
                    self._answer(self._server.accept()[0])
                except (OSError, ValueError):  # its client died, or we are out of descriptors
                    time.sleep(TICK)

    def _answer(self, connection: socket.socket) -> None:
        """One at a time, so that a process which a dead daemon asked for is never overlooked."""
        with connection.makefile("rb") as stream:
            request = json.loads(stream.readline())
        if "start" in request:
            return self._start(request["start"], connection)
        with self._lock:
            if child := self._children.get(request.get("watch")):
                return child.add_watcher(connection)
            with connection:
                if "list" in request:
                    _send(connection, **{name: one.pid for name, one in self._children.items()})
        return None

    def _start(self, request: dict[str, Any], connection: socket.socket) -> None:
        cleanup = ExitStack()
        try:
            child = Child(request, cleanup)
        except (OSError, ValueError) as error:
            with cleanup, connection:
                cause = error if isinstance(error, OSError) else OSError(errno.EINVAL, str(error))
                _send(connection, error=[cause.errno, cause.strerror, cause.filename])
            return None
        self._children[child.folder] = child
        child.add_watcher(connection)
        while True:
            with suppress(RuntimeError):  # the host is out of threads
                return threading.Thread(target=self._follow, args=(child, cleanup)).start()
            time.sleep(TICK)

    def _follow(self, child: Child, cleanup: ExitStack) -> None:
        status = None
        try:
            with cleanup:
                status = child.follow()
        except BaseException:
            signal_group(child.pid, signal.SIGKILL)
        with self._lock:
            del self._children[child.folder]
            child.announce(status=status)
            child.hang_up()

    def _oversee(self) -> None:
        """With no daemon, only the database knows what is cancelled or is excused its timeout."""
        while True:
            time.sleep(UNATTENDED)
            with self._lock:
                alone = [child for child in self._children.values() if not child.is_watched()]
            if not alone:
                continue
            overruns = json.dumps({child.token: child.overrun for child in alone})
            with suppress(OSError, subprocess.SubprocessError):
                doomed = subprocess.check_output(
                    self._overseer, input=overruns, text=True, timeout=60
                )
                for child in alone:
                    if child.token in doomed.split() and child in self._children.values():
                        end_group(child.pid, child.grace)


def _send(connection: socket.socket, /, **event: object) -> bool:
    try:
        connection.sendall(json.dumps(event).encode() + b"\n")
    except OSError:
        return False
    return True


def main() -> None:
    descriptor, *overseer = sys.argv[1:]
    with socket.socket(fileno=int(descriptor)) as server:
        address = Path(server.getsockname())
        Keeper(server, overseer).serve()
        address.unlink(missing_ok=True)


if __name__ == "__main__":
    main()
