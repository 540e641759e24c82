"""Ties a gateway's session to what it delegated: /stop cancels that, and an answer wakes it."""

import asyncio
import sys
import threading
import time
from collections.abc import Callable
from functools import partial
from typing import Any

from adapters.client import Client
from adapters.hermes.call_queue import CallQueue
from adapters.hermes.link import Link
from adapters.waking import PAUSE, RETRY, SLICE
from bus.base.wire import READ_TIMEOUT
from bus.errors import BusError


class Gateway:
    def __init__(self, link: Link) -> None:
        self._link = link
        self._calls = CallQueue(link.home)
        self._prompters: dict[str, Callable[[str], None]] = {}  # by session key
        self._waiters: dict[str, threading.Thread] = {}  # likewise

    def hear(self, event: Any, runner: Any) -> None:
        """Note a person's message, which Hermes has yet to authorise."""
        source = event.source
        if not runner._is_user_authorized(source):
            return
        key = runner._session_key_for_source(source)
        if event.get_command() == "stop" and (session := runner.session_store.peek_session_id(key)):
            client = self._link.client(session)
            self._calls.submit(partial(client.write, "plugin_stop"))
        elif source.platform.value != "telegram":  # there, the daemon posts the answers
            self._prompters[key] = partial(_prompt, runner, source)

    def turn_ended(self, client: Client, key: str) -> None:
        if prompt := self._prompters.get(key):
            waiter = threading.Thread(target=self._wait, args=[client, key, prompt], daemon=True)
            self._waiters[key] = waiter
            waiter.start()

    def _wait(self, client: Client, key: str, prompt: Callable[[str], None]) -> None:
        """Wake the session with its next answer. End once it is owed none, or after a later turn."""
        is_owed = True
        while is_owed and self._waiters[key] is threading.current_thread():
            try:
                is_owed = bool(client.remote("plugin_owed", {}, READ_TIMEOUT))
                call = {"id": client.actor.thread, "timeout": SLICE if is_owed else 0}
                if text := client.remote("next_wake", call, SLICE + READ_TIMEOUT):
                    prompt(text)
                    return
                time.sleep(PAUSE)
            except BusError:
                time.sleep(RETRY)


def _prompt(runner: Any, source: Any, text: str) -> None:
    """Start a turn, as the gateway itself does when a background command ends."""
    event = sys.modules["gateway.platforms.base"].MessageEvent(text, source=source, internal=True)
    turn = runner._adapter_for_source(source).handle_message(event)
    asyncio.run_coroutine_threadsafe(turn, runner._gateway_loop)
