"""The Agent Client Protocol's JSON-RPC calls, and the handshake that opens a session."""

import json
from abc import abstractmethod
from collections.abc import Callable, Iterator

from bus.base.agent_program import AgentProgram
from bus.base.version import __version__
from dispatcher.agents import common
from dispatcher.agents.contract import Driver, Turn
from dispatcher.agents.events import Ended, Event, Json, Opened, Send

PROTOCOL = 1
AUTHENTICATION_REQUIRED, METHOD_NOT_FOUND = -32000, -32601

Handler = Callable[[Json], Iterator[Event]]


class AcpSession(Driver):
    """Its memo has the `session`, the `agent` that introduced itself, and the last call's `id`."""

    program: AgentProgram

    def __init__(self, turn: Turn, memo: Json) -> None:
        super().__init__(turn, memo)
        self.calls: dict[int, tuple[Handler, Handler]] = {}  # those that have no response yet

    def begin(self) -> Iterator[Event]:
        if "session" in self.memo:
            yield from self.on_idle()
            return
        client = {"name": "crossbus", "version": __version__}
        hello = {"protocolVersion": PROTOCOL, "clientCapabilities": {}, "clientInfo": client}
        yield self.call("initialize", hello, self._open)

    def receive(self, message: Json) -> Iterator[Event]:
        if "method" in message:
            yield from self.on_message(message)
        elif handlers := self.calls.pop(message.get("id", 0), None):
            on_result, on_error = handlers
            error = message.get("error")
            for event in on_error(error) if error else on_result(message.get("result") or {}):
                yield event
                if isinstance(event, Ended):
                    return
            if not self.calls:
                yield from self.on_idle()

    def exited(self, status: int, stderr: str) -> Ended:
        return self.failure(common.error_text(status, stderr))

    @abstractmethod
    def on_idle(self) -> Iterator[Event]:
        """Prompt the program or end the turn, now that every call has had its response."""

    def on_message(self, message: Json) -> Iterator[Event]:
        """Handle a request or a notification."""
        if "id" in message:
            error = {"code": METHOD_NOT_FOUND, "message": "Method not found"}
            yield Send({"jsonrpc": "2.0", "id": message["id"], "error": error})

    def on_error(self, error: Json) -> Iterator[Event]:
        yield self._explain(error)

    def servers(self) -> list[Json]:
        """Return the MCP servers for the session. The script is the one that `launch` wrote."""
        script = str(self.turn.folder / "tools.sh")
        return [{"name": common.SERVER, "command": "/bin/sh", "args": [script], "env": []}]

    def configure(self, session: Json) -> Iterator[Event]:
        """Apply the settings that the command line could not, to a session that has just opened."""
        yield from ()

    def call(
        self, method: str, params: Json, on_result: Handler, on_error: Handler | None = None
    ) -> Send:
        id = self.memo["id"] = self.memo.get("id", 0) + 1
        self.calls[id] = on_result, on_error or self.on_error
        if "session" in self.memo:
            params = {"sessionId": self.memo["session"], **params}
        return Send({"jsonrpc": "2.0", "id": id, "method": method, "params": params})

    def failure(self, text: str) -> Ended:
        return Ended(common.classify_error(text, self.program), text)

    def _open(self, agent: Json) -> Iterator[Event]:
        if (version := agent.get("protocolVersion")) != PROTOCOL:
            yield Ended("failed", f"The program speaks version {version} of ACP, not {PROTOCOL}")
            return
        able = agent.get("agentCapabilities") or {}
        steering = {**(able.get("_meta") or {}), **(agent.get("_meta") or {})}.get("steering") or {}
        self.memo["agent"] = (agent.get("agentInfo") or {}).get("name")
        self.memo["steering"] = bool(steering.get("supported"))
        params = {"cwd": str(self.turn.cwd), "mcpServers": self.servers()}
        resumes = (able.get("sessionCapabilities") or {}).get("resume") is not None
        if not self.turn.session:
            yield self.call("session/new", params, self._opened)
        elif resumes or able.get("loadSession"):
            method = "session/resume" if resumes else "session/load"  # which replays the history
            params["sessionId"] = self.turn.session
            yield self.call(method, params, self._opened, self._not_loaded)
        else:
            yield Ended("session_lost", "The program cannot resume a session")

    def _opened(self, session: Json) -> Iterator[Event]:
        self.memo["session"] = session.get("sessionId") or self.turn.session
        yield Opened(self.memo["session"])
        yield from self.configure(session)

    def _not_loaded(self, error: Json) -> Iterator[Event]:
        ended = self._explain(error)
        yield ended._replace(outcome="session_lost") if ended.outcome == "failed" else ended

    def _explain(self, error: Json) -> Ended:
        code, data = error.get("code"), error.get("data")
        text = str(error.get("message") or "The program reported an error")
        if data:  # often the only place that has the cause
            text += f" {json.dumps(data, ensure_ascii=False)}"
        if code == AUTHENTICATION_REQUIRED:
            return Ended("logged_out", text)
        is_http_status = isinstance(code, int) and 400 <= code < 600
        return self.failure(f"HTTP {code}: {text}" if is_http_status else text)
