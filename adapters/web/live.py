"""Server-sent events, each of which tells a page to fetch itself again."""

from collections.abc import AsyncIterator

import anyio

from bus.core import feed
from bus.core.caller import Caller
from bus.errors import Busy

AT_MOST_EVERY = 0.1
AT_LEAST_EVERY = 20  # ages go on, some changes make no event, and proxies close a silent stream


async def changes(caller: Caller) -> AsyncIterator[str]:
    while True:
        cursor = (await caller.soon(feed.page, None, 0)).cursor
        yield f"data: {cursor}\n\n"
        await anyio.sleep(AT_MOST_EVERY)
        try:
            await caller.ablock(feed.events, cursor, 1, AT_LEAST_EVERY)
        except Busy:
            return  # the page connects again in a moment
