"""The daemon's bb service, and its `bus doctor` check."""

from functools import partial

import anyio

from adapters.bb.actions import ActionSender
from adapters.bb.api import Bb, BbError, http_client
from adapters.bb.watcher import Watcher
from bus.base.text import pluralize
from bus.core.hosts import Check
from bus.integrations.bb.remote_threads import SOURCE
from bus.store.engine import Store
from dispatcher.courier import Courier, run_on_one_host
from dispatcher.daemon import Daemon


async def run(daemon: Daemon) -> None:
    async with http_client() as client:
        bb = Bb(str(daemon.store.settings.bb.url), client)
        watcher = Watcher(bb, daemon.caller, partial(daemon.report, SOURCE))
        courier = Courier(daemon.store, SOURCE, ActionSender(bb, daemon.caller, watcher).send)

        async def work() -> None:
            """Both run on the same host, as they share the watcher's lock."""
            async with anyio.create_task_group() as group:
                group.start_soon(watcher.run)
                group.start_soon(courier.run)

        await daemon.started(SOURCE, f"set to follow {bb}")
        await run_on_one_host(daemon.store, f"mirror {SOURCE}", work)


def diagnose(store: Store) -> list[Check]:
    async def probe() -> Check:
        async with http_client() as client:
            bb = Bb(str(store.settings.bb.url), client)
            try:
                projects = await bb.projects()
            except BbError as error:
                return Check(SOURCE, False, str(error))
        return Check(SOURCE, True, f"{bb} has {pluralize(len(projects), 'project')}")

    return [anyio.run(probe)]
