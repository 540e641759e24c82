"""The `bus` command. Agents run it all the time, so it imports only what one command needs."""

import gc
import os
import sys

from adapters.cli import plain
from bus.base.text import printable
from bus.errors import BusError, Invalid, NotFound, WaitTimeout

# For each section of `bus help`: the modules, and the commands that each defines.
SECTIONS = {
    "Start here": {
        "demo": "demo",
        "setup": "init config doctor install",
        "daemon": "serve reload stop",
        "root": "help",
    },
    "Messages": {
        "messages": "send ask wait send-many",
        "files": "files",
        "inbox": "inbox claim reply fail history",
        "search": "search",
    },
    "Watch": {
        "monitoring": "status tail show",
        "logs": "logs",
        "alerts": "alerts",
        "costs": "trace costs",
    },
    "Steer": {"control": "tell cancel retry dismiss pause resume", "schedules": "schedules"},
    "The board": {
        "board": "board add move note rename remove thread",
        "columns": "columns",
        "versions": "versions recover",
        "web": "open",
    },
    "Code": {"diff": "diff", "merging": "merge pr keep discard"},
    "People": {"questions": "question review decisions decide"},
    "Staged work": {"stages": "advance reopen split edit propose verdict"},
    "Agents": {"context": "context peers", "chat": "chat", "mcp": "mcp", "hook": "hook"},
    "Upkeep": {
        "admin": "deliveries backup clean token completion",
        "importing": "import",
        "copying": "restore copy",
    },
}
MODULES = {
    name: module
    for modules in SECTIONS.values()
    for module, names in modules.items()
    for name in names.split()
}


def main() -> None:
    try:
        _run(sys.argv[1:])
    except BrokenPipeError:  # such as in `bus status | head -1`
        os._exit(1)  # Python would complain that it cannot flush stdout
    except (BusError, OSError) as error:
        print(printable(f"bus: {error}"), file=sys.stderr)
        sys.exit(3 if isinstance(error, WaitTimeout) else 1)
    except KeyboardInterrupt:
        sys.exit("\nAborted!")  # as click says
    finally:
        gc.freeze()  # collecting the libraries' objects at exit takes longer than the command


def _run(words: list[str]) -> None:
    try:
        if not plain.run(words):
            from adapters.cli.root import cli

            cli(prog_name="bus")
    except (LookupError, TypeError, Invalid, NotFound) as error:
        # Each is how a field, an argument or an operation that the daemon lacks would show.
        from adapters.client import other_release

        if not (advice := other_release()):
            raise
        raise BusError(f"{error} {advice}" if isinstance(error, BusError) else advice) from None
