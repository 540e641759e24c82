"""Send to several bots, and wait for several messages, for the command line and the tools."""

from collections.abc import Callable, Sequence
from typing import Any

from adapters.client import Client
from bus.errors import Invalid


def split(text: str) -> list[str]:
    """Return the names or ids in a list such as "a,b,c"."""
    if not (found := text.replace(",", " ").split()):
        raise Invalid(f"{text[:80]!r} names nothing.")
    return found


def send(
    bus: Client, to: str, awaited: str | None = None, key: str | None = None, **fields: Any
) -> Any:
    """Send the same message to each bot in a list, as the children of one card."""
    if fields.get("task"):
        raise Invalid("A task runs one message at a time, so a follow-up goes to one bot.")
    drafts = [
        fields | {"to": bot, "key": key and f"{key}#{number}"}
        for number, bot in enumerate(split(to), 1)
    ]
    return bus.write("send_many", messages=drafts, together=True, awaited=awaited)


def wait(
    bus: Client,
    ids: Sequence[int | str],
    timeout: float | None,
    *,
    any: bool,
    cancel_rest: bool,
    checkpoint: Callable[[], None] = lambda: None,
) -> Any:
    """Wait as `wait_many` does, however long it takes. The texts are fetched once, at the end."""
    awaited = list(ids)

    def is_over(rest: list[int]) -> bool:
        checkpoint()
        awaited[:] = rest
        return not rest

    bus.wait("still_awaited", is_over, timeout, ids=awaited, any=any)
    return bus.read("wait_many", ids=ids, timeout=0, any=any, cancel_rest=cancel_rest)
