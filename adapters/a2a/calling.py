"""The service that makes remote bots' calls, and passes on their cancellations."""

from contextlib import AsyncExitStack
from functools import cache

import anyio

from adapters.a2a import require_sdk
from bus.base.states import Outcome
from bus.core.deliveries import Delivery
from bus.integrations.remote_tasks import CHANNEL
from bus.queue.runs import Result
from bus.settings.bots import Remote
from dispatcher.courier import Courier, DeliveryFailed
from dispatcher.daemon import Daemon
from dispatcher.steps import Steps

CANCEL_TIMEOUT = 30


async def run(daemon: Daemon) -> None:
    require_sdk(f"bots.{min(daemon.store.settings.remote_bots)}.a2a")
    from a2a.types import CancelTaskRequest

    from adapters.a2a.call import Call
    from adapters.a2a.probing import part_name
    from adapters.a2a.remote_agent import Fault, RemoteAgent

    @cache
    def agent_at(remote: Remote) -> RemoteAgent:
        agent = RemoteAgent(daemon.store, remote)
        agents.push_async_callback(agent.aclose)
        return agent

    async def call(steps: Steps) -> Result:
        name, remote = steps.job.bot, steps.job.settings.a2a
        assert remote
        one = Call(daemon.caller, agent := agent_at(remote), steps)
        result = await one.run()
        if daemon.store.settings.remote_bots.get(name) == remote:
            if one.fault and one.fault.unreachable:
                await daemon.report(part_name(name), False, str(one.fault))
            elif result.outcome is Outcome.ANSWERED:
                await daemon.report(part_name(name), True, agent.origin)
        return result

    async def cancel(delivery: Delivery) -> None:
        name, url, task = (delivery.payload[key] for key in ("bot", "url", "task"))
        remote = daemon.store.settings.remote_bots.get(name)
        if not remote or remote.url != url:
            raise DeliveryFailed(f"{name} no longer has the address of its task.", final=True)
        agent = agent_at(remote)
        try:
            client = (await agent.link()).client
            with agent.faults(), anyio.fail_after(CANCEL_TIMEOUT):
                await client.cancel_task(CancelTaskRequest(id=task))
        except Fault as fault:
            if fault.outcome is not Outcome.UNUSABLE:  # else it has ended, or cannot be cancelled
                raise DeliveryFailed(f"{name}'s task was not cancelled: {fault}") from None

    async with AsyncExitStack() as agents, daemon.remote_calls.served_by(call):
        await daemon.started("remote calls")
        await Courier(daemon.store, CHANNEL, cancel).run()
