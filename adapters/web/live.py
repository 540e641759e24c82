"""Server-sent events, each of which tells a page to fetch itself again."""

from collections.abc import AsyncIterator

import anyio

from bus.base.times import countdown
from bus.core import feed
from bus.core.caller import Caller
from bus.errors import Busy, Forbidden
from bus.work import logs

MIN_INTERVAL = 0.1
STEP_INTERVAL = 1
MAX_INTERVAL = 20  # ages need updating, some changes have no event, and proxies close idle streams


async def changes(caller: Caller) -> AsyncIterator[str]:
    try:
        while True:
            cursor = (await caller.soon(feed.page, None, 0)).cursor
            steps = await caller.soon(logs.steps)
            yield f"data: {cursor}\n\n"
            await anyio.sleep(MIN_INTERVAL)
            await _await_change(caller, cursor, steps)
    except Busy:
        return  # the page connects again in a moment
    except Forbidden:  # the token is revoked, as the page's next fetch will find
        yield "data: revoked\n\n"


async def _await_change(caller: Caller, cursor: int, steps: list[str | None]) -> None:
    """Wait for an event or, only while agents are running, for one to take another step."""
    left = countdown(MAX_INTERVAL)
    while left() > 0:
        news = await caller.ablock(feed.events, cursor, 1, STEP_INTERVAL if steps else left())
        if news.events or await caller.soon(logs.steps) != steps:
            return
