"""Server-sent events, each of which tells a page to fetch itself again."""

from collections.abc import AsyncIterator

import anyio

from bus.core import feed
from bus.core.caller import Caller
from bus.errors import Busy

MIN_INTERVAL = 0.1
MAX_INTERVAL = 20  # ages need updating, some changes have no event, and proxies close idle streams


async def changes(caller: Caller) -> AsyncIterator[str]:
    while True:
        cursor = (await caller.soon(feed.page, None, 0)).cursor
        yield f"data: {cursor}\n\n"
        await anyio.sleep(MIN_INTERVAL)
        try:
            await caller.ablock(feed.events, cursor, 1, MAX_INTERVAL)
        except Busy:
            return  # the page connects again in a moment
