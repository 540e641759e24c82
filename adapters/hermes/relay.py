"""Runs one operation for the plugin when there is no daemon: JSON on stdin, and JSON on stdout."""

import json
import os
import sys

from adapters.client import Client
from bus.base.actor import Actor
from bus.base.home import Home
from bus.errors import BusError
from bus.integrations import sessions
from bus.settings import kanban_context


def main() -> None:
    call = json.load(sys.stdin)
    # Drop invalid variables, so that they do not fail the call. The plugin has logged them.
    for variable in kanban_context.parse_all(os.environ)[1]:
        del os.environ[variable]
    try:
        client = Client(Actor(**call["actor"]), Home(call["home"]))
        if call["name"] == "plugin_setup":  # a daemon would do this sweep
            sessions.sweep(client.store())
        answer = {"result": client.local(call["name"], call["args"])}
    except BusError as error:
        answer = {"error": type(error).__name__, "message": str(error)}
    json.dump(answer, sys.stdout)


if __name__ == "__main__":
    main()
