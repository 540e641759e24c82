"""JSON-RPC on the process's stdin and stdout, which it takes away from Hermes."""

import json
import os
import threading
from collections.abc import Callable
from itertools import count
from queue import SimpleQueue
from typing import Any

Json = dict[str, Any]


class Connection:
    def __init__(self) -> None:
        self._input, self._output = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "w")
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(2, 1)
        self._writing = threading.Lock()
        self._ids = count(1)
        self._replies: dict[int, SimpleQueue[Json]] = {}

    def send(self, **message: Any) -> None:
        with self._writing:
            print(json.dumps({"jsonrpc": "2.0", **message}), file=self._output, flush=True)

    def call(self, method: str, **params: Any) -> Json:
        reply = self._replies[id := next(self._ids)] = SimpleQueue()
        self.send(id=id, method=method, params=params)
        return reply.get()

    def listen(self, handle: Callable[[Json], None]) -> None:
        """Give each request to `handle`, until the input ends."""
        for message in map(json.loads, self._input):
            if "method" in message:
                handle(message)
            else:
                self._replies.pop(message["id"]).put(message.get("result") or {})
