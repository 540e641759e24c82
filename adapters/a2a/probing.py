"""The service that reads remote bots' cards and checks on their agents, as `bus doctor` does too."""

import os
import uuid
from contextlib import aclosing

import anyio

from adapters.a2a import require_sdk
from bus.base.operation import reading
from bus.core import descriptions, hosts
from bus.core.caller import Caller
from bus.core.hosts import Check
from bus.errors import ConfigError
from bus.store.engine import Store
from bus.store.transaction import Tx
from dispatcher.courier import write_with_retry
from dispatcher.daemon import Daemon

SERVICE = "remote bot"
TIMEOUT = 10
RETRY_EVERY = 30  # seconds, while an agent is at fault
REFRESH_EVERY = 3600


def part_name(bot: str) -> str:
    return f"{SERVICE} {bot}"


async def run(daemon: Daemon) -> None:
    async def watch(name: str) -> None:
        url, refresh_at = bots[name].url, 0.0
        while True:
            last = daemon.health.get(part_name(name))
            if not (last and last.ok) or anyio.current_time() > refresh_at:
                refresh_at = anyio.current_time() + REFRESH_EVERY
                check, description = await probe(daemon.store, name)
                if description is not None:
                    await write_with_retry(daemon.caller, descriptions.learn, url, description)
                await daemon.report(check.name, check.ok, check.detail)
            await anyio.sleep(RETRY_EVERY)

    bots = daemon.store.settings.remote_bots
    await daemon.started(SERVICE)
    await daemon.withdraw(SERVICE)  # each bot has a check of its own
    async with anyio.create_task_group() as group:
        for name in bots:
            group.start_soon(watch, name)


def diagnose(store: Store) -> list[Check]:
    found, daemons = [], Caller(store)(_daemons_checks)

    async def check(name: str) -> None:
        variable = store.settings.remote_bots[name].token_env
        if variable and variable not in os.environ and part_name(name) in daemons:
            found.append(daemons[part_name(name)])  # only the daemon has the token to try
        else:
            found.append((await probe(store, name))[0])

    async def check_all() -> None:
        async with anyio.create_task_group() as group:
            for name in store.settings.remote_bots:
                group.start_soon(check, name)

    anyio.run(check_all)
    return sorted(found, key=lambda one: one.name)


@reading
def _daemons_checks(tx: Tx) -> dict[str, Check]:
    return {check.name: check for row in hosts.live(tx) for check in hosts.checks_of(row)}


async def probe(store: Store, name: str) -> tuple[Check, str | None]:
    """Return an agent's health, and its description if its card could be read."""
    try:
        require_sdk(f"bots.{name}.a2a")
    except ConfigError as error:
        return Check(part_name(name), False, str(error)), None
    from a2a.types import GetTaskRequest

    from adapters.a2a.remote_agent import Fault, RemoteAgent

    description = None
    async with aclosing(RemoteAgent(store, store.settings.remote_bots[name])) as agent:
        try:
            link = await agent.link()
            description = link.card.description
            # A card is often public, so try the token by asking for a task that does not exist.
            with agent.faults(), anyio.fail_after(TIMEOUT):
                await link.client.get_task(GetTaskRequest(id=str(uuid.uuid4())))
        except Fault as fault:
            if fault.unreachable or description is None:
                return Check(part_name(name), False, str(fault)), description
    return Check(part_name(name), True, agent.origin), description
