"""The driver for Claude Code, which talks stream-json."""

import json
from collections.abc import Iterator
from uuid import NAMESPACE_URL, uuid5

from bus.base.agents import CLAUDE
from bus.base.permissions import PermissionRequest, Verdict
from dispatcher.agents import claude_tools, common
from dispatcher.agents.common import SERVER, number, option
from dispatcher.agents.contract import Driver, Launch, Turn
from dispatcher.agents.events import (
    Denied,
    Ended,
    Event,
    Json,
    Opened,
    Said,
    Send,
    ToolCall,
    ToolResult,
    Used,
)

# Nobody sees its own way of asking. The bus's `question` takes its place.
UNUSABLE_TOOLS = ("AskUserQuestion",)
# These make it take turns by itself later, which a warm process must not.
TIMER_TOOLS = ("ScheduleWakeup", "CronCreate")


def launch(turn: Turn) -> Launch:
    argv = [
        *("claude", "--print", "--verbose"),
        *("--input-format=stream-json", "--output-format=stream-json"),
        *("--permission-mode=default", "--permission-prompt-tool=stdio"),
        *option("disallowedTools", *UNUSABLE_TOOLS),
        *_options(turn),
        *turn.args,
    ]
    return Launch(argv, env=_environment(turn) | {"CLAUDE_CODE_EMIT_SESSION_STATE_EVENTS": "1"})


def chat(turn: Turn) -> Launch:
    return Launch(["claude", *_options(turn)], env=_environment(turn))


def drive(turn: Turn, memo: Json) -> Driver:
    return ClaudeDriver(turn, memo)


class ClaudeDriver(Driver):
    """A turn may have several results: a late message has its own, and so has a subagent's report."""

    def __init__(self, turn: Turn, memo: Json) -> None:
        super().__init__(turn, memo)
        self._unheard: set[str] = set()  # the steering messages that the model has yet to get
        self._asked: set[str] = set()  # the calls that it asked about
        self._open: dict[str, PermissionRequest] = {}
        self._results: list[Json] = []
        self._busy = self._has_tasks = self._has_timers = False

    def begin(self) -> Iterator[Event]:
        yield self._message(self.turn.prompt)

    def steer(self, text: str) -> Iterator[Event]:
        send = self._message(text)
        self._unheard.add(send.message["uuid"])
        yield send

    def answer(self, request_id: str, verdict: Verdict) -> Iterator[Event]:
        self._open.pop(request_id, None)
        denial = {"behavior": "deny", "message": verdict.reason or "That was denied."}
        response = {"behavior": "allow"} if verdict.allowed else denial
        yield _respond(request_id, subtype="success", response=response)

    def receive(self, message: Json) -> Iterator[Event]:
        match message:
            case {"subtype": "init", "session_id": str(session)}:
                yield Opened(session)
            case {"type": "assistant" | "user", "message": {"content": list(blocks)}}:
                yield from self._activity(message, blocks)
            case {"type": "control_request", "request_id": id, "request": request}:
                if request.get("subtype") == "can_use_tool":
                    self._asked.add(request.get("tool_use_id"))
                    call = id, request["tool_name"], request["input"]
                    self._open[id] = claude_tools.request(*call, self.turn.cwd)
                    yield self._open[id]
                else:
                    yield _respond(id, subtype="error", error="Nobody is there to answer.")
            case {"type": "control_cancel_request", "request_id": id} if id in self._open:
                yield Denied(self._open.pop(id))
            case {"type": "command_lifecycle", "state": state} if state != "queued":
                self._unheard.discard(message["command_uuid"])
            case {"subtype": "background_tasks_changed", "tasks": tasks}:
                self._has_tasks = bool(tasks)
            case {"subtype": "session_state_changed", "state": state}:
                self._busy = state != "idle"
                yield from self._end_if_idle()
            case {"type": "result"}:
                yield from self._result(message)
                yield from self._end_if_idle()

    def exited(self, status: int, stderr: str) -> Ended:
        if (
            self._results
            and not self._unheard
            and (not status or self._results[-1].get("is_error"))
        ):
            return self._ending()
        text = common.error_text(status, stderr)
        return Ended(common.classify_error(text, CLAUDE), text)

    def _message(self, text: str) -> Send:
        self.memo["sent"] = sent = self.memo.get("sent", 0) + 1
        return Send(
            {
                "type": "user",
                "uuid": str(uuid5(NAMESPACE_URL, f"{self.turn.folder} {sent}")),
                "message": {"role": "user", "content": common.as_text(text)},
                "client_composed": True,  # or `@path` anywhere in the text would attach that file
            }
        )

    def _activity(self, message: Json, blocks: list[Json]) -> Iterator[Event]:
        speaks = message["type"] == "assistant" and not message.get("error")
        for block in blocks:
            match block:
                case {"type": "text", "text": text} if speaks:
                    yield Said(f"{text}\n")
                case {"type": "tool_use", "name": name, "input": arguments}:
                    self._has_timers |= name in TIMER_TOOLS
                    yield ToolCall(claude_tools.title(name, arguments))
                case {"type": "tool_result"}:
                    yield ToolResult(_text(block.get("content")), bool(block.get("is_error")))

    def _result(self, result: Json) -> Iterator[Event]:
        self._results.append(result)
        for denial in result.get("permission_denials") or []:
            if denial["tool_use_id"] not in self._asked:
                call = denial["tool_use_id"], denial["tool_name"], denial["tool_input"]
                yield Denied(claude_tools.request(*call, self.turn.cwd))
        usages = [each.get("usage") or {} for each in self._results]
        read = ("input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens")
        cost = number(result.get("total_cost_usd"))
        yield Used(
            sum(number(usage.get(kind)) for usage in usages for kind in read),
            sum(number(usage.get("output_tokens")) for usage in usages),
            cost,
            frozenset({"cost_usd"} if cost else ()),
        )

    def _end_if_idle(self) -> Iterator[Event]:
        if self._results and not self._busy and not self._unheard:
            yield self._ending()

    def _ending(self) -> Ended:
        last = self._results[-1]
        if last.get("is_error", True):
            text = last.get("result") or "\n".join(last.get("errors") or []) or "It gave no answer"
            return Ended(
                common.classify_error(f"HTTP {last.get('api_error_status')} {text}", CLAUDE), text
            )
        answers: list[str] = []
        for result in self._results:
            if "origin" in result:  # a background task woke it, so what it said before was interim
                del answers[-1:]
            if not result.get("is_error"):
                answers.append(result.get("result") or "")
        return Ended("answered", "\n\n".join(answers), not (self._has_tasks or self._has_timers))


def _respond(request_id: str, **response: object) -> Send:
    return Send({"type": "control_response", "response": {"request_id": request_id, **response}})


def _text(content: list[Json] | str | None) -> str:
    if isinstance(content, list):
        return "\n".join(block.get("text", "") for block in content)
    return content or ""


def _options(turn: Turn) -> list[str]:
    # Without alwaysLoad the model would have to search for the bus's tools.
    servers = {"mcpServers": {SERVER: {**common.tool_server(turn), "alwaysLoad": True}}}
    options = [
        *option("mcp-config", common.write(turn.folder / "mcp.json", json.dumps(servers))),
        *option("allowedTools", f"mcp__{SERVER}", *turn.allowed_tools),
        *option("disallowedTools", *common.denied_tools(turn, CLAUDE)),
        *option("model", turn.model),
        *option("resume", turn.session),
        *option("add-dir", *(turn.folders or ())),
    ]
    if asked := common.asked_tools(turn, CLAUDE):
        options += option("settings", json.dumps({"permissions": {"ask": asked}}))
    if turn.persona:
        persona = common.write(turn.folder / "persona.md", turn.persona)
        # A snapshot would keep the session's first persona through every later turn.
        options += [f"--append-system-prompt-file={persona}", "--system-prompt-snapshot=off"]
    return options


def _environment(turn: Turn) -> dict[str, str | None]:
    # A daemon that was started from inside Claude Code must not make its workers look nested.
    inherited = ("CLAUDECODE", "CLAUDE_CODE_CHILD_SESSION", "CLAUDE_CODE_ENTRYPOINT")
    env: dict[str, str | None] = dict.fromkeys(inherited)
    chosen, needed = turn.env.get("MCP_TOOL_TIMEOUT", ""), common.TOOL_TIMEOUT * 1000
    if not chosen.isdecimal() or int(chosen) < needed:  # the tools count on that long
        env["MCP_TOOL_TIMEOUT"] = str(needed)
    if not turn.memory:
        env["CLAUDE_CODE_DISABLE_AUTO_MEMORY"] = "1"
    return env
