"""Wake this process after any host's commit. One LISTEN connection serves all its listeners."""

import os
import select
import socket
import threading
import time
from collections.abc import Callable, Collection
from contextlib import closing, suppress

import psycopg

from bus.store.postgres.pipeline import Pipeline

CHANNEL = "crossbus"
IDLE_SECONDS = 5  # after which the connection is pinged, or closed if unused
RETRY_SECONDS = 0.5


class RelayListener:
    def __init__(self, topic: str, on_close: Callable[["RelayListener"], None]) -> None:
        self.topic = topic
        self._on_close = on_close
        self._wake_reader, self._wake_writer = socket.socketpair()
        self._wake_reader.setblocking(False)
        self._wake_writer.setblocking(False)

    def wake(self) -> None:
        with suppress(BlockingIOError):
            self._wake_writer.send(b"!")

    def fileno(self) -> int:
        return self._wake_reader.fileno()

    def drain(self) -> None:
        with suppress(BlockingIOError):
            self._wake_reader.recv(65536)

    def close(self) -> None:
        self._on_close(self)
        self._wake_writer.close()
        self._wake_reader.close()


class Relay:
    def __init__(self, connect: Callable[[], Pipeline]) -> None:
        self._connect = connect
        self._reset()

    def _reset(self) -> None:
        self._pid = os.getpid()
        self._lock = threading.Lock()
        self._listeners: set[RelayListener] = set()
        self._running = False
        self._last_used = 0.0

    def listen(self, topic: str) -> RelayListener:
        if self._pid != os.getpid():  # the thread did not come through fork()
            self._reset()
        with self._lock:
            self._listeners.add(listener := RelayListener(topic, self._remove))
            if not self._running:
                self._running = True
                threading.Thread(target=self._run, name="listen", daemon=True).start()
        return listener

    def wake(self, topics: Collection[str]) -> None:
        with self._lock:
            for listener in self._listeners:
                if listener.topic in topics:
                    listener.wake()

    def _topics(self) -> set[str]:
        with self._lock:
            return {listener.topic for listener in self._listeners}

    def _remove(self, listener: RelayListener) -> None:
        with self._lock:
            self._listeners.discard(listener)
            self._last_used = time.monotonic()

    def _should_run(self) -> bool:
        """Keep running briefly after the last listener closes, as another usually follows."""
        with self._lock:
            recently_used = time.monotonic() - self._last_used < IDLE_SECONDS
            self._running = bool(self._listeners) or recently_used
            return self._running

    def _run(self) -> None:
        while self._should_run():
            try:
                with closing(self._connect()) as connection:
                    self._relay(connection)
                    break
            except (psycopg.Error, OSError):
                time.sleep(RETRY_SECONDS)  # listeners poll meanwhile, and report the error

    def _relay(self, connection: Pipeline) -> None:
        connection.execute(f"LISTEN {CHANNEL}").wait()
        self.wake(self._topics())  # for what was committed while nobody listened
        pgconn, poller = connection.driver.pgconn, select.poll()
        poller.register(pgconn.socket, select.POLLIN)
        while self._should_run():
            if poller.poll(IDLE_SECONDS * 1000):
                pgconn.consume_input()
            else:
                connection.execute("SELECT").wait()
            topics: set[str] = set()
            while notification := pgconn.notifies():
                topics.update(notification.extra.decode().split())
            self.wake(topics)
