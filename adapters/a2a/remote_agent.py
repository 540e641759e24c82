"""Reach a remote bot's agent: only at its origin, reading only so much, with faults as outcomes."""

import os
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager
from typing import NamedTuple

import anyio
import httpx
from a2a.client import A2ACardResolver, A2AClientError, Client, ClientConfig, ClientFactory
from a2a.types import AgentCard
from a2a.utils.constants import AGENT_CARD_WELL_KNOWN_PATH
from a2a.utils.errors import A2AError, InternalError, InvalidAgentResponseError
from google.protobuf.json_format import ParseError

from adapters.a2a.metadata import EXTENSION
from bus.base.states import Outcome
from bus.base.text import one_line
from bus.settings.bots import Remote
from bus.store.engine import Store

BINDINGS = ["JSONRPC", "HTTP+JSON"]
CONNECT_TIMEOUT = 10
CARD_TIMEOUT = 15
CARD_LIFETIME = 300
MAX_CARD_BYTES = 2**20
ENVELOPE_BYTES = 2**20  # allowed for all in a response that is not the answer

_MALFORMED = (ParseError, ValueError, KeyError, TypeError, RecursionError)


class Fault(Exception):
    """A request failed. `unreachable` blames the agent rather than the message."""

    def __init__(self, outcome: Outcome, why: str, *, unreachable: bool = False) -> None:
        super().__init__(why)
        self.outcome = outcome
        self.unreachable = unreachable


class Link(NamedTuple):
    card: AgentCard
    client: Client
    expires_at: float

    @property
    def is_bus(self) -> bool:
        return any(one.uri == EXTENSION for one in self.card.capabilities.extensions)


class RemoteAgent:
    def __init__(self, store: Store, remote: Remote) -> None:
        self._store = store
        self._remote = remote
        self._url = httpx.URL(remote.url)
        self.origin = _origin(self._url)  # the rest of the address may be a secret
        self._link: Link | None = None
        self._key_header: str | None = None  # for an agent that takes an API key
        self._note = ""
        self._http = httpx.AsyncClient(
            timeout=httpx.Timeout(None, connect=CONNECT_TIMEOUT),
            limits=httpx.Limits(max_connections=None),
            headers={"Accept-Encoding": "identity"},  # a packed answer has no bound on its size
            follow_redirects=True,
            event_hooks={"request": [self._before], "response": [self._after]},
        )

    async def aclose(self) -> None:
        await self._http.aclose()

    async def link(self) -> Link:
        """Return the agent's card and a client for it. The card is read again after a fault.

        The bot's address may be the agent's own, or its card's.
        """
        if not self._link or self._link.expires_at < time.monotonic():
            names_card = self._url.path.endswith(".json")
            path = "" if names_card else AGENT_CARD_WELL_KNOWN_PATH
            resolver = A2ACardResolver(self._http, self._remote.url, path)
            with self.faults(), anyio.fail_after(CARD_TIMEOUT):
                card = await resolver.get_agent_card(
                    http_kwargs={"extensions": {"most_bytes": MAX_CARD_BYTES}}
                )
                self._keep_to_origin(card)
                self._key_header = _key_header(card)
                config = ClientConfig(
                    httpx_client=self._http, supported_protocol_bindings=BINDINGS, polling=True
                )
                client = ClientFactory(config).create(card)
            self._link = Link(card, client, time.monotonic() + CARD_LIFETIME)
        return self._link

    @contextmanager
    def faults(self) -> Iterator[None]:
        """Raise whatever goes wrong in a request as a `Fault`, with the error as its cause."""
        try:
            yield
        except (Fault, A2AError, httpx.HTTPError, httpx.InvalidURL, OSError, *_MALFORMED) as error:
            fault = error if isinstance(error, Fault) else self._explain(error)
            if fault.unreachable:
                self._link = None
            if fault is error:
                raise
            raise fault from error

    def _explain(self, error: Exception) -> Fault:
        cause = error.__cause__ if isinstance(error, A2AClientError) else error
        said = one_line(self.without_token(str(error)), 1000)
        if isinstance(cause, httpx.HTTPStatusError):
            status = cause.response.status_code
            why = f"answered {status} {httpx.codes.get_reason_phrase(status)}"
            if status in (400, 413, 415, 422):
                return Fault(Outcome.UNUSABLE, f"{self.origin} {why}")
            why += self._note if status in (404, 405) else ""
        elif isinstance(cause, httpx.TimeoutException | TimeoutError):
            why = "did not answer in time"
        elif isinstance(cause, httpx.HTTPError | OSError):
            why = f"cannot be reached: {self.without_token(str(cause)) or type(cause).__name__}"
        elif not cause or isinstance(error, InternalError | InvalidAgentResponseError):
            return Fault(Outcome.FAILED, f"{self.origin} failed: {said}")
        elif isinstance(error, (A2AClientError, *_MALFORMED)):
            why = f"does not answer as an A2A agent: {said}"
        else:
            return Fault(Outcome.UNUSABLE, f"{self.origin} refused it: {said}")
        return Fault(Outcome.FAILED, f"{self.origin} {why}", unreachable=True)

    def without_token(self, text: str) -> str:
        return text.replace(self._token, "(hidden)") if self._token else text

    @property
    def _token(self) -> str:
        return os.environ.get(self._remote.token_env or "", "").strip()

    def _keep_to_origin(self, card: AgentCard) -> None:
        """Leave the card only interfaces on our origin, by moving them there if it names none.

        An agent behind a proxy or in a container often knows only its inner address.
        """
        usable = [one for one in card.supported_interfaces if one.protocol_binding in BINDINGS]
        if not usable:
            raise ValueError(f"its card offers neither {' nor '.join(BINDINGS)}")
        urls = [self._url.join(one.url) for one in usable]
        here = [_origin(url) == self.origin for url in urls]
        self._note = "" if any(here) else f". Its card names {_origin(urls[0])}, which is not used"
        del card.supported_interfaces[:]
        for one, url, is_here in zip(usable, urls, here, strict=True):
            if is_here or not any(here):
                one.url = str(self._url.copy_with(raw_path=url.raw_path))
                card.supported_interfaces.append(one)

    async def _before(self, request: httpx.Request) -> None:
        """Check each request, redirected ones too, and add the token."""
        if (target := _origin(request.url)) != self.origin:
            why = f"{self.origin} redirects to {target}. If you trust that, set a2a to it"
            raise Fault(Outcome.FAILED, why, unreachable=True)
        if name := self._remote.token_env:
            token = self._token
            if not (token and token.isascii() and token.isprintable()):
                how = "does not hold a token" if token else "is not set"
                why = f"{name} {how} in the daemon's environment"
                raise Fault(Outcome.LOGGED_OUT, why, unreachable=True)
            request.headers["Authorization"] = f"Bearer {token}"
            if self._key_header:
                request.headers[self._key_header] = token

    async def _after(self, response: httpx.Response) -> None:
        """Check each response before its body is read, and put a bound on that."""
        status, name = response.status_code, self._remote.token_env
        if status in (401, 403):
            why = f"refused the token in {name}" if name else "wants a token: set a2a.token_env"
            raise Fault(Outcome.LOGGED_OUT, f"{self.origin} {why}", unreachable=True)
        if status == 429:
            raise Fault(Outcome.RATE_LIMITED, f"{self.origin} is rate-limiting", unreachable=True)
        if response.headers.get("Content-Encoding", "identity").lower() != "identity":
            why = f"{self.origin} compressed its answer, though it was asked not to"
            raise Fault(Outcome.FAILED, why, unreachable=True)
        limits = self._store.settings.limits
        # JSON may spell a text in three times its bytes, and base64 a file in a third more.
        most = 3 * limits.max_message_bytes + limits.max_file_bytes * 4 // 3 + ENVELOPE_BYTES
        why = "its answer is over limits.max_message_bytes and limits.max_file_bytes together"
        if card_limit := response.request.extensions.get("most_bytes"):
            most, why = card_limit, "its card is too large"
        too_large = Fault(Outcome.UNUSABLE, f"{self.origin} sent over {most:,} bytes: {why}")
        assert isinstance(response.stream, httpx.AsyncByteStream)
        response.stream = _Bounded(response.stream, most, too_large)


class _Bounded(httpx.AsyncByteStream):
    def __init__(self, stream: httpx.AsyncByteStream, room: int, fault: Fault) -> None:
        self._stream, self._room, self._fault = stream, room, fault

    async def __aiter__(self) -> AsyncIterator[bytes]:
        async for data in self._stream:
            self._room -= len(data)
            if self._room < 0:
                raise self._fault
            yield data

    async def aclose(self) -> None:
        await self._stream.aclose()


def _origin(url: httpx.URL) -> str:
    return f"{url.scheme}://{url.netloc.decode()}"


def _key_header(card: AgentCard) -> str | None:
    keys = (scheme.api_key_security_scheme for scheme in card.security_schemes.values())
    named = (key.name for key in keys if key.location == "header")
    # Any other header, such as Host, could steer the request.
    return next((name for name in named if any(w in name.lower() for w in ("key", "token"))), None)
