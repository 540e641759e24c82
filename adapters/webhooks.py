"""The webhook service: posts each answer, signed, to the webhook of the bot that asked."""

import hmac
import os
import secrets
import ssl
import time

import httpx
from pydantic_core import to_json

from bus.base.home import Home
from bus.base.operation import reading
from bus.core import lookup
from bus.core.deliveries import Delivery
from bus.queue import outbox
from bus.queue.outbox import Message
from bus.settings.bots import Webhook
from bus.store.transaction import Tx
from dispatcher.courier import Courier, DeliveryFailed
from dispatcher.daemon import Daemon

TIMEOUT = 15
_RETRYABLE_STATUSES = (408, 425, 429)


def signature(secret: str, timestamp: str, body: bytes) -> str:
    digest = hmac.digest(secret.encode(), f"{timestamp}.".encode() + body, "sha256")
    return f"sha256={digest.hex()}"


def default_secret(home: Home) -> str:
    return home.read_or_create("webhook.secret", secrets.token_hex(32))


async def run(daemon: Daemon) -> None:
    secret = default_secret(daemon.store.home)

    async def send(delivery: Delivery) -> None:
        message = await daemon.caller.soon(_message, delivery)
        if not (webhook := daemon.store.settings.bot(message.from_bot).webhook):
            raise DeliveryFailed(f"{message.from_bot} no longer has a webhook.", final=True)
        await post(client, webhook, secret, delivery.id, to_json(message))

    async with httpx.AsyncClient(timeout=TIMEOUT) as client:
        await daemon.started("webhooks")
        await Courier(daemon.store, "webhook", send).run()


@reading
def _message(tx: Tx, delivery: Delivery) -> Message:
    return outbox.view(lookup.message(tx, delivery.message or 0))


async def post(
    client: httpx.AsyncClient, webhook: Webhook, secret: str, id: int, body: bytes
) -> None:
    """Post a body, signed with `secret` unless the webhook names its own."""
    if webhook.secret_env and not (secret := os.environ.get(webhook.secret_env, "")):
        raise DeliveryFailed(f"{webhook.secret_env} is not set in the daemon's environment.")
    timestamp = str(int(time.time()))
    headers = {
        "Content-Type": "application/json",
        "X-Crossbus-Delivery": str(id),
        "X-Crossbus-Timestamp": timestamp,
        "X-Crossbus-Signature": signature(secret, timestamp, body),
    }
    host = httpx.URL(webhook.url).host  # the rest of the address may be a secret
    try:
        async with client.stream("POST", webhook.url, content=body, headers=headers) as response:
            status = response.status_code
    except httpx.HTTPError as error:
        unsent = isinstance(error, httpx.ConnectError | httpx.ConnectTimeout | httpx.PoolTimeout)
        raise DeliveryFailed(f"{host}: {_cause(error)}", maybe_arrived=not unsent) from None
    if status >= 300:
        raise DeliveryFailed(
            f"{host} answered {status}", final=status < 500 and status not in _RETRYABLE_STATUSES
        )


def _cause(error: httpx.HTTPError) -> str:
    """Say why a request failed, without the error's own text, which may quote the address."""
    inner: BaseException | None = error
    while inner := inner and (inner.__cause__ or inner.__context__):
        if isinstance(inner, ssl.SSLCertVerificationError):
            return f"its TLS certificate was refused: {inner.verify_message}"
        if isinstance(inner, ssl.SSLError) and inner.errno == ssl.SSL_ERROR_SSL:
            return f"TLS failed: {inner.reason}"
    return type(error).__name__
