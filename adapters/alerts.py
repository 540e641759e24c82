"""The alerts service: hands each alert to the command, and posts it to the webhook, of [alerts]."""

import os
import signal
import subprocess
from contextlib import suppress
from tempfile import TemporaryFile

import anyio
import httpx
from pydantic_core import to_json

from adapters import webhooks
from bus.base.text import one_line
from bus.core.deliveries import Delivery
from bus.integrations.alerting import COMMAND, WEBHOOK
from bus.store.engine import Store
from dispatcher import environment
from dispatcher.courier import Courier, DeliveryFailed
from dispatcher.daemon import Daemon

TIMEOUT = 30
ERROR_BYTES = 300


async def run(daemon: Daemon) -> None:
    store, default_secret = daemon.store, webhooks.default_secret(daemon.store.home)

    async def post(delivery: Delivery) -> None:
        if not (webhook := store.settings.alerts.webhook):
            raise DeliveryFailed("alerts.webhook is no longer set.", final=True)
        await webhooks.post(client, webhook, default_secret, delivery.id, to_json(delivery.payload))

    async with httpx.AsyncClient(timeout=webhooks.TIMEOUT) as client:
        await daemon.started("alerts")
        async with anyio.create_task_group() as group:
            group.start_soon(Courier(store, WEBHOOK, post).run)
            group.start_soon(Courier(store, COMMAND, lambda one: _run_command(store, one)).run)


async def _run_command(store: Store, delivery: Delivery) -> None:
    if not (command := store.settings.alerts.command):
        raise DeliveryFailed("alerts.command is no longer set.", final=True)
    env = environment.inherited(store.home, store.settings)
    env |= {"BUS_HOME": str(store.home.path), "BUS_ALERT": delivery.payload["state"]}
    program = command[0]  # its arguments may hold a secret
    # Files, not pipes, as the command may ignore its input or leave a child that holds them.
    with TemporaryFile(buffering=0) as stdin, TemporaryFile() as stderr:
        stdin.write(f"{delivery.payload['text']}\n".encode())
        stdin.seek(0)
        try:
            process = await anyio.open_process(
                [os.path.expanduser(program), *command[1:]],  # noqa: PTH111 (Path drops "./")
                stdin=stdin,
                stdout=subprocess.DEVNULL,
                stderr=stderr,
                cwd=store.home.path,
                env=env,
                start_new_session=True,
            )
        except OSError as error:
            raise DeliveryFailed(f"{program} could not be started: {error.strerror}") from None
        try:
            with anyio.move_on_after(TIMEOUT):
                await process.wait()
        finally:
            if (status := process.returncode) is None:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
        if status is None:
            await process.wait()
            raise DeliveryFailed(f"{program} ran for over {TIMEOUT} seconds", maybe_arrived=True)
        if status:
            stderr.seek(max(stderr.seek(0, os.SEEK_END) - ERROR_BYTES, 0))
            said = one_line(stderr.read().decode(errors="replace"), ERROR_BYTES)
            raise DeliveryFailed(f"{program} exited with {status}" + (f": {said}" if said else ""))
