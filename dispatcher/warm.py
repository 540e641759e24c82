"""Agents' processes that are kept after a turn, so that a follow-up need not start one."""

import threading
import time
from dataclasses import dataclass, field

from bus.core.hosts import WarmProcess
from bus.settings import Settings
from bus.work.assignments import Assignment
from dispatcher.agents.events import Json
from dispatcher.live_process import LiveProcess

Key = tuple[str, str]  # a task and a bot


@dataclass(frozen=True)
class Warm:
    process: LiveProcess
    job: Assignment  # of its last turn
    setup: object  # all that it was started with, which its next turn must share
    session: str | None
    memo: Json
    since: float = field(default_factory=time.monotonic)


class WarmPool:
    """Runs put and take processes on their own threads, and the dispatch loop prunes them."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self._lock = threading.Lock()
        self._waiting: dict[Key, Warm] = {}  # the oldest first
        self._ending: dict[Key, threading.Thread] = {}

    def __bool__(self) -> bool:
        return bool(self._waiting)

    def put(self, warm: Warm, *, keep: bool) -> None:
        """Keep a process, or else end it without holding up its run's answer."""
        with self._lock:
            self._waiting[key := (warm.job.task, warm.job.bot)] = warm
            if not keep:
                self._end(key)
        self.prune()

    def take(self, job: Assignment, setup: object) -> Warm | None:
        """Return the process for a job's turn. If there is none, no other has its session open."""
        key = job.task, job.bot
        with self._lock:
            if warm := self._waiting.get(key):
                if (warm.setup, warm.session) == (setup, job.session) and self._is_fit(warm):
                    return self._waiting.pop(key)
                self._end(key)
            ending = self._ending.get(key)
        if ending:
            ending.join()
        return None

    def prune(self) -> None:
        """End the processes that have waited too long, whose settings changed, or that overflow."""
        with self._lock:
            for key, warm in list(self._waiting.items()):
                if not self._is_fit(warm):
                    self._end(key)
            while len(self._waiting) > self.settings.dispatcher.max_warm:
                self._end(next(iter(self._waiting)))

    def listed(self) -> list[WarmProcess]:
        with self._lock:
            return [WarmProcess(*key, one.process.pid) for key, one in self._waiting.items()]

    def close(self) -> None:
        with self._lock:
            for key in list(self._waiting):
                self._end(key)
            ending = list(self._ending.values())
        for thread in ending:
            thread.join(2 * self.settings.dispatcher.kill_grace)  # its keeper may be suspended

    def _is_fit(self, warm: Warm) -> bool:
        bot = self.settings.bot(warm.job.bot)
        fresh = time.monotonic() - warm.since < bot.keep_warm
        return fresh and bot == warm.job.settings and warm.process.is_alive()

    def _end(self, key: Key) -> None:
        process, grace = self._waiting.pop(key).process, self.settings.dispatcher.kill_grace
        thread = threading.Thread(target=process.end, args=[grace], daemon=True)
        thread.start()
        self._ending = {key: one for key, one in self._ending.items() if one.is_alive()}
        self._ending[key] = thread
