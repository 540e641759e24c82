"""An agent's process, which can be written to as it runs, and can serve several runs in turn."""

import socket
from contextlib import suppress
from typing import Any

from dispatcher.keeper.client import OwnKeeper
from dispatcher.process import ORIGIN, Process


class LiveProcess(Process):
    live = True
    warm: "LiveProcess | None" = None  # set before `start`, to take over that one's process

    def start(self, keeper: OwnKeeper, **request: Any) -> None:
        """Spawn it or take over the warm one, and wait until its keeper takes orders."""
        link = self.folder / ORIGIN
        link.unlink(missing_ok=True)
        if not (warm := self.warm):
            super().start(keeper, **request)
            self._listen()
            return
        link.symlink_to(f"../{warm.origin.name}")
        self.warm, self._group = None, warm._group
        self._connection, warm._connection = warm._connection, None
        self._order(turn=request | {"folder": str(self.folder)})
        while (event := self._listen()) is not None and "moved" not in event:
            pass

    def await_output(self, read: int, timeout: float | None, unless: socket.socket) -> bool:
        """Pass on new input, and wait for stdout to outgrow `read`. False if it never will."""
        if self._exit or not self._connection:
            return False
        self._order(read=read)
        return not self._connection.has_event(timeout, unless) or self._listen() is not None

    def is_alive(self) -> bool:
        while self._connection and not self._exit:
            if not self._connection.has_event(0):
                return True
            if self._listen() is None:
                break
        return False

    def end(self, grace: float) -> None:
        """Close its stdin, and wait until it has gone."""
        self._order(end=True)
        self.wait(grace)

    def _order(self, **order: object) -> None:
        if self._connection:
            with suppress(ConnectionError):  # reading then shows what became of it
                self._connection.send(**order)
