"""The keeper's main loop.

A client connects and sends one line of JSON:

    {"start": {...}}     spawn a process; the keys are those that `Child` reads
    {"watch": FOLDER}    follow one that is running; the keeper hangs up if it has none there
    {"list": true}       get the pid of each, by folder

It then gets lines of JSON: {"pid": N} unless the process ends at once, any number of
{"stalled": WHY or null}, and {"status": N or null}. A process that cannot be spawned gives only
{"error": [ERRNO, TEXT, FILE]}. One that is started with "live" takes the orders in `live`.
"""

import errno
import json
import select
import signal
import socket
import subprocess
import sys
import threading
import time
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import Any

from dispatcher.keeper.child import TICK, Child, send
from dispatcher.keeper.groups import end_group, signal_group
from dispatcher.keeper.live import LiveChild
from dispatcher.keeper.threads import ThreadPool

OVERSEE_INTERVAL = 5.0  # seconds between checks on processes that no daemon is watching


class Keeper:
    def __init__(self, server: socket.socket, overseer: list[str]) -> None:
        self._server = server
        self._overseer = overseer
        self._children: set[Child] = set()
        self._lock = threading.Lock()
        self._threads = ThreadPool()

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
                    self._handle(self._server.accept()[0])
                except (OSError, ValueError):  # its client died, or we are out of descriptors
                    time.sleep(TICK)

    def _handle(self, connection: socket.socket) -> None:
        """Handle a request. They go in order, so `watch` and `list` see every earlier `start`."""
        with connection.makefile("rb") as stream:
            request = json.loads(stream.readline())
        if "start" in request:
            return self._start(request["start"], connection)
        with self._lock:
            by_folder = {child.folder: child for child in self._children}
            if child := by_folder.get(request.get("watch")):
                return child.add_watcher(connection)
            with connection:
                if "list" in request:
                    send(connection, **{name: one.pid for name, one in by_folder.items()})
        return None

    def _start(self, request: dict[str, Any], connection: socket.socket) -> None:
        cleanup = ExitStack()
        try:
            child = (LiveChild if request["live"] else Child)(request, connection, cleanup)
        except Exception as error:  # of any kind, or the keeper would take every run with it
            with cleanup, connection:
                cause = error if isinstance(error, OSError) else OSError(errno.EINVAL, str(error))
                send(connection, error=[cause.errno, cause.strerror, cause.filename])
            return None
        with self._lock:
            self._children.add(child)
        while True:
            with suppress(RuntimeError):  # the host is out of threads
                return self._threads.run(partial(self._follow, child, cleanup))
            time.sleep(TICK)

    def _follow(self, child: Child, cleanup: ExitStack) -> None:
        status = None
        try:
            with cleanup:
                status = child.follow()
        except BaseException:
            signal_group(child.pid, signal.SIGKILL)
        with self._lock:
            self._children.remove(child)
            child.announce(status=status)
            child.close_watchers()

    def _oversee(self) -> None:
        """Stop unwatched processes that the database says are cancelled or have timed out."""
        while True:
            time.sleep(OVERSEE_INTERVAL)
            with self._lock:  # an empty event tests whether anyone is still connected
                unwatched = [child for child in self._children if not child.announce()]
            if not unwatched:
                continue
            overruns = json.dumps({child.token: child.overrun for child in unwatched})
            with suppress(OSError, subprocess.SubprocessError):
                tokens = subprocess.check_output(
                    self._overseer, input=overruns, text=True, timeout=60
                )
                for child in unwatched:
                    if child.token in tokens.split() and child in self._children:
                        end_group(child.pid, child.grace)


def main() -> None:
    descriptor, *overseer = sys.argv[1:]
    with socket.socket(fileno=int(descriptor)) as server:
        server.set_inheritable(False)
        address = Path(server.getsockname())
        Keeper(server, overseer).serve()
        address.unlink(missing_ok=True)
