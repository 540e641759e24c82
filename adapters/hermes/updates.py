"""Shows the daemon each Telegram update before the gateway handles it, busy or not.

The daemon decides whose it is. `adapters/telegram/handover.py` is the other end.
"""

import asyncio
import hmac
import json
import logging
import socket
import sys
import threading
import time
from contextlib import suppress
from functools import partial
from queue import SimpleQueue
from typing import Any

from adapters.client import connect
from bus.base.home import Home
from bus.base.times import countdown
from bus.base.wire import WRITE_TIMEOUT
from bus.errors import Unreachable

FIRST = -100  # the library tries its groups of handlers from the lowest up
RESTART_WAIT = 10.0  # seconds
RETRY = 1.0

log = logging.getLogger("crossbus")


def register(ctx: Any, home: Home) -> None:
    if hasattr(ctx, "register_platform_handler"):
        ctx.register_platform_handler("telegram", partial(_listen, home))
    elif module := sys.modules.get("gateway.platform_registry"):
        _watch_adapters(module.platform_registry, home)


def _watch_adapters(registry: Any, home: Home) -> None:
    """Do for Hermes 0.19 what `register_platform_handler` does: catch each new application."""
    create = registry.create_adapter

    def set_attribute(adapter: Any, name: str, value: Any) -> None:
        object.__setattr__(adapter, name, value)
        if name == "_app" and value:
            _listen(home, value, adapter)

    def create_adapter(name: str, config: Any) -> Any:
        if (adapter := create(name, config)) and name == "telegram":
            kind = type(adapter)
            adapter.__class__ = type(kind.__name__, (kind,), {"__setattr__": set_attribute})
        return adapter

    registry.create_adapter = create_adapter


def _listen(home: Home, application: Any, adapter: Any) -> None:
    library = sys.modules["telegram.ext"]  # Hermes's own copy
    daemon = Daemon(home)

    async def offer(update: Any, _: Any) -> None:
        sent = {"update": update.to_dict(), "served": _is_served(adapter, update)}
        if await asyncio.to_thread(daemon.hand_over, application.bot, sent) == b"drop":
            raise library.ApplicationHandlerStop

    application.add_handler(library.TypeHandler(object, offer), FIRST)


def _is_served(adapter: Any, update: Any) -> bool:
    """Whether the profile's own settings let this person talk to it here."""
    user, chat, message = update.effective_user, update.effective_chat, update.effective_message
    if not (user and chat):
        return False
    kind = "dm" if chat.type == "private" else "group"
    if not adapter._is_sender_authorized(str(user.id), kind, str(chat.id)):
        return False
    return bool(
        update.callback_query
        or (
            adapter._is_user_authorized_from_message(message)
            and adapter._should_process_message(message)
        )
    )


class Daemon:
    """The daemon's socket for one Telegram account."""

    def __init__(self, home: Home) -> None:
        self._home = home
        self._was_there = False
        self._unconfirmed: SimpleQueue[tuple[socket.socket, int, bytes]] = SimpleQueue()
        threading.Thread(target=self._see_through, name="crossbus updates", daemon=True).start()

    def hand_over(self, bot: Any, sent: dict[str, Any]) -> bytes:
        """Return the daemon's answer, which is empty if it gave none."""
        body = json.dumps(sent).encode()
        signature = hmac.new(bot.token.encode(), body, "sha256").hexdigest().encode()
        line = signature + b" " + body + b"\n"
        try:
            daemon = self._connect(bot.id)
        except Unreachable as error:
            log.info("An update was not shown to the bus: %s", error)
            return b""
        if (answer := _exchange(daemon, line)) == b"drop":
            self._unconfirmed.put((daemon, bot.id, line))
        else:
            daemon.close()
        return answer

    def _see_through(self) -> None:
        """Offer each dropped update again until a daemon has handled it, as Telegram will not."""
        while True:
            daemon, account, line = self._unconfirmed.get()
            answer = b"drop"
            while not _is_settled(daemon, answer):
                time.sleep(RETRY)
                with suppress(Unreachable):
                    daemon = self._connect(account)
                answer = _exchange(daemon, line)

    def _connect(self, account: int) -> socket.socket:
        """Connect. If the daemon has just gone, give it time to reload or restart."""
        left = countdown(RESTART_WAIT if self._was_there else 0)
        while True:
            try:
                daemon = connect(self._home, self._home.gateway_socket(account), WRITE_TIMEOUT)
            except Unreachable:
                self._was_there = False
                if left() <= 0:
                    raise
                time.sleep(0.1)
            else:
                self._was_there = True
                return daemon


def _exchange(daemon: socket.socket, line: bytes) -> bytes:
    with suppress(OSError):
        daemon.sendall(line)
        return daemon.recv(4)
    return b""


def _is_settled(daemon: socket.socket, answer: bytes) -> bool:
    """Wait for the daemon to finish with an update that it took, and close the connection."""
    with daemon, suppress(OSError):
        daemon.settimeout(None)
        return answer == b"pass" or (answer == b"drop" and daemon.recv(4) == b"done")
    return False
