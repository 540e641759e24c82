"""Wait for several messages, and print how each ended."""

import sys
from collections.abc import Sequence

from adapters import fan_out
from adapters.cli import console
from adapters.cli.attending import attend
from adapters.cli.console import Json
from adapters.cli.saving import Saving
from adapters.client import Client
from bus.base.text import pluralize
from bus.errors import Refused, Unanswered, WaitTimeout


def await_answers(
    bus: Client,
    ids: Sequence[int | str],
    timeout: float | None,
    as_json: bool,
    saving: Saving,
    *,
    first: bool,
    cancel_rest: bool,
) -> None:
    again = " ".join(["bus wait", *(["--any"] if first else []), *map(str, ids)])
    again = f"`{again}`" if len(ids) <= 20 else "The same `bus wait`"
    try:
        with attend(bus, [*map(str, ids)], "Waiting"):
            found = fan_out.wait(bus, ids, timeout, any=first, cancel_rest=cancel_rest)
    except KeyboardInterrupt:
        console.say(f"\nThe work goes on. {again} picks it up, and `bus cancel ID` stops it.")
        sys.exit(130)
    answered = [one for one in found if one["status"] == "done"]
    winner = min(answered, key=lambda one: one["finished_at"]) if first and answered else None
    if as_json:
        console.show(found, as_json)
    elif winner:
        console.say(f"{winner['to_bot']} answered first (message {winner['id']}).")
        console.print_answer(winner)
    else:
        _print_each(found)
    if winner:
        saving.answer(bus, winner)
        return
    unsaved = sum(not _save(bus, saving, one) for one in answered)
    if pending := sum(one["status"] == "pending" for one in found):
        raise WaitTimeout(
            f"No answer yet to {pluralize(pending, 'message')}, and the work goes on. "
            f"{again} picks it up."
        )
    if unanswered := len(found) - len(answered):
        raise Unanswered(f"{unanswered:,} of {len(found):,} ended without an answer.")
    if unsaved:
        raise Refused(f"The files of {pluralize(unsaved, 'answer')} were not saved.")


def _save(bus: Client, saving: Saving, message: Json) -> bool:
    """Return whether it worked. An answer that was saved before must not hold up the others."""
    try:
        saving.answer(bus, message, apart=True)
    except Refused as error:
        console.say(f"Message {message['id']} to {message['to_bot']}: {error}")
        return False
    return True


def _print_each(found: Json) -> None:
    gap = ""
    for one in found:
        if one["status"] == "done":
            heading = f"## {one['to_bot']} (message {one['id']})"
            print(f"{gap}{console.paint(heading, 'bold')}", flush=True)
            console.print_answer(one)
            gap = "\n"
    for one in found:
        if one["error"]:
            console.say(f"Message {one['id']} to {one['to_bot']}: {one['status']}. {one['error']}")
