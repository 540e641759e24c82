"""Waking this process after any host's commit: one LISTEN connection serves all its listeners."""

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
QUIET = 5  # seconds without news, after which the connection is tested or, if unwanted, closed
RETRY = 0.5


class Bell:
    def __init__(self, topic: str, on_close: Callable[["Bell"], None]) -> None:
        self.topic = topic
        self._on_close = on_close
        self._bell, self._rope = socket.socketpair()
        for end in (self._bell, self._rope):
            end.setblocking(False)

    def ring(self) -> None:
        with suppress(BlockingIOError):
            self._rope.send(b"!")

    def fileno(self) -> int:
        return self._bell.fileno()

    def drain(self) -> None:
        with suppress(BlockingIOError):
            self._bell.recv(65536)

    def close(self) -> None:
        self._on_close(self)
        self._rope.close()
        self._bell.close()


class Relay:
    def __init__(self, connect: Callable[[], Pipeline]) -> None:
        self._connect = connect
        self._reset()

    def _reset(self) -> None:
        self._pid = os.getpid()
        self._lock = threading.Lock()
        self._bells: set[Bell] = set()
        self._running = False
        self._wanted_at = 0.0

    def listen(self, topic: str) -> Bell:
        if self._pid != os.getpid():  # the thread did not come through fork()
            self._reset()
        with self._lock:
            self._bells.add(bell := Bell(topic, self._forget))
            if not self._running:
                self._running = True
                threading.Thread(target=self._run, name="listen", daemon=True).start()
        return bell

    def ring(self, topics: Collection[str]) -> None:
        with self._lock:
            for bell in self._bells:
                if bell.topic in topics:
                    bell.ring()

    def _topics(self) -> set[str]:
        with self._lock:
            return {bell.topic for bell in self._bells}

    def _forget(self, bell: Bell) -> None:
        with self._lock:
            self._bells.discard(bell)
            self._wanted_at = time.monotonic()

    def _carries_on(self) -> bool:
        """It lingers, as one wait is usually followed by another."""
        with self._lock:
            self._running = bool(self._bells) or time.monotonic() - self._wanted_at < QUIET
            return self._running

    def _run(self) -> None:
        while self._carries_on():
            try:
                with closing(self._connect()) as connection:
                    return self._relay(connection)
            except (psycopg.Error, OSError):
                time.sleep(RETRY)  # listeners sweep meanwhile, and report the trouble
        return None

    def _relay(self, connection: Pipeline) -> None:
        connection.execute(f"LISTEN {CHANNEL}").wait()
        self.ring(self._topics())  # for what was committed while nobody listened
        wire, poller = connection.driver.pgconn, select.poll()
        poller.register(wire.socket, select.POLLIN)
        while self._carries_on():
            if poller.poll(QUIET * 1000):
                wire.consume_input()
            else:
                connection.execute("SELECT").wait()
            topics: set[str] = set()
            while news := wire.notifies():
                topics.update(news.extra.decode().split())
            self.ring(topics)
