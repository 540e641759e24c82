"""What `send`, `ask` and `status` do, whether click or `plain` has read their arguments."""

import json
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from adapters import fan_out
from adapters.cli import console
from adapters.cli.console import Json
from adapters.cli.saving import Saving
from adapters.client import Client
from bus.base.times import parse_time
from bus.errors import BusError, Unanswered, WaitTimeout


def send(to: str, sender: str | None = None, as_json: bool = False, **fields: Any) -> None:
    bus = console.client(sender)
    if "," in to:
        sent = fan_out.send(bus, to, **_prepared(bus, **fields))
        console.show(sent, as_json, [str(message["id"]) for message in sent])
    else:
        message = bus.send(to=to, **_prepared(bus, **fields))
        console.show(message, as_json, [str(message["id"])])


def ask(
    to: str,
    sender: str | None = None,
    as_json: bool = False,
    timeout: float | None = None,
    first: bool = False,
    cancel_rest: bool = False,
    save: Path | None = None,
    overwrite: bool = False,
    **fields: Any,
) -> None:
    bus, saving = console.client(sender), Saving(save, overwrite)
    if "," in to or first:
        from adapters.cli.several import await_answers

        awaited = None if timeout == 0 else "any" if first else "all"
        ids = [one["id"] for one in fan_out.send(bus, to, awaited, **_prepared(bus, **fields))]
        await_answers(bus, ids, timeout, as_json, saving, first=first, cancel_rest=cancel_rest)
    else:
        message = bus.send(to=to, awaited=timeout != 0, **_prepared(bus, **fields))
        await_answer(
            bus, message["id"], timeout, as_json, f"Waiting for {message['to_bot']}", saving
        )


def _prepared(
    bus: Client,
    body: str | None = None,
    at: str | None = None,
    files: Sequence[str] = (),
    **fields: Any,
) -> dict[str, Any]:
    # Parsed here, as the sender may be in a different time zone from the daemon.
    due = None if at is None else max(parse_time(at, now := time.time()), now)
    return fields | {"body": console.text_or_stdin(body), "at": due} | console.attach(bus, files)


def await_answer(
    bus: Client, id: int | str, timeout: float | None, as_json: bool, label: str, saving: Saving
) -> None:
    from adapters.cli.attending import attend

    try:
        with attend(bus, [str(id)], label):
            message = bus.wait("wait", console.has_ended, timeout, id=id)
    except KeyboardInterrupt:
        console.say(
            f"\nThe work goes on. `bus wait {id}` picks it up, and `bus cancel {id}` stops it."
        )
        sys.exit(130)
    id, status = message["id"], message["status"]
    if as_json:
        console.show(message, as_json)
    elif status == "done":
        console.print_answer(message)
    saving.answer(bus, message)
    if status == "pending":
        with suppress(BusError):
            console.say(f"{label} on {console.progress_line(bus.read('show', id=id))}")
        raise WaitTimeout(f"No answer yet, and the work goes on. `bus wait {id}` picks it up.")
    if status != "done":
        raise Unanswered(f"Message {id} to {message['to_bot']}: {status}. {message['error']}")


def status(bot: str | None = None, as_json: bool = False) -> None:
    found = console.client().read("status", bot=bot)
    print(json.dumps(found, indent=2) if as_json else render_status(found), flush=True)
    sys.exit(not found["healthy"])


def render_status(found: Json) -> str:
    from shutil import get_terminal_size

    from bus.base import status_text

    return status_text.render(found, console.paint, get_terminal_size((100, 24)).columns)
