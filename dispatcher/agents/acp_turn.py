"""One turn over the Agent Client Protocol: prompts, tool calls, permissions and steering.

A turn may take several prompts, as only a prompt can carry a denial's reason or a late message.
"""

import re
from collections.abc import Iterator
from functools import partial
from typing import Any

from bus.base.permissions import PermissionRequest, Verdict
from dispatcher.agents import common
from dispatcher.agents.acp_session import AcpSession
from dispatcher.agents.acp_tools import Call
from dispatcher.agents.contract import Turn
from dispatcher.agents.events import (
    Denied,
    Ended,
    Event,
    Json,
    Said,
    Send,
    ToolCall,
    ToolResult,
    Used,
)

COUNTS_WHOLE_PROCESS = ("Copilot", "hermes-agent")  # the others count each prompt's tokens
STOPS = {
    "max_tokens": "The model reached its limit of tokens",
    "max_turn_requests": "The program reached its limit of steps for one turn",
    "refusal": "The model refused to go on",
    "cancelled": "The program cancelled the turn",
}
# How an error starts, when a program passes one off as the model's words.
ERROR = re.compile(
    r"\W*((\w+ ){0,3}(\w*error|failed)\b[^.\n]{0,40}:|exceeded retry limit|unexpected status"
    r"|you.ve hit your|(HTTP )?\d{3}:|(rate|usage) limit (exceeded|reached)|quota exceeded)",
    re.IGNORECASE,
)
# The protocol has no field for a tool's server, so programs write it in the title.
BUS_TOOL = re.compile(r"(mcp[_.]+)?bus[-_./]+([a-z]+|move_card|review_plan)|\w+ \(bus MCP Server\)")
DENIAL = "Permission was denied for {call}\n{reason}\nGo on without it, and give your whole answer."
NOT_ONCE = "Your program offers no way to allow it only once, and the bus never allows for good."
REPEAT = "Go on if you were interrupted. If you had finished, repeat your final answer exactly."
MOST_REPEATS = 2


class AcpTurn(AcpSession):
    def __init__(self, turn: Turn, memo: Json) -> None:
        super().__init__(turn, memo)
        self.unsent = [turn.prompt]
        self.prompts = 0  # that have no response yet
        self.tools: dict[str, Call] = {}  # called since the last response to a prompt
        self.pieces: list[str] = []  # of the agent's words since its last tool call
        self.answers: list[str] = []
        self.used = Used(0, 0)
        self._asked: dict[str, tuple[Json, PermissionRequest]] = {}
        self._denial = ""  # the latest in this prompt
        self._explained: set[str] = set()
        self._message_id = None
        self._repeats = 0

    def steer(self, text: str) -> Iterator[Event]:
        self.unsent.append(text)
        if self.prompts:
            yield from self.hurry()

    def hurry(self) -> Iterator[Event]:
        """Get `unsent` to the model during a prompt. What is left there is the next prompt."""
        if self.memo["steering"]:
            text = self._take_unsent()
            params = {**_as_prompt(text), "_meta": {"steering": {"idleBehavior": "promptRequired"}}}
            on_response = partial(self._steered, text)
            yield self.call("_session/steering", params, on_response, on_response)

    def answer(self, request_id: str, verdict: Verdict) -> Iterator[Event]:
        if request_id not in self._asked:  # the program has given up on it
            return
        message, request = self._asked.pop(request_id)
        yield _choose(message, "allow_once" if verdict.allowed else "reject_once")
        if not verdict.allowed:
            call = " ".join((request.tool, *request.targets))
            self._denial = DENIAL.format(call=call, reason=verdict.reason)
            if self._denial not in self._explained:
                self._explained.add(self._denial)
                self.unsent.append(self._denial)

    def prompt(self) -> Iterator[Event]:
        self.prompts += 1
        yield self.call("session/prompt", _as_prompt(self._take_unsent()), self.on_stop)

    def on_idle(self) -> Iterator[Event]:
        if self.unsent:
            yield from self.prompt()
        else:
            yield Ended("answered", "\n\n".join(filter(None, self.answers)))

    def on_message(self, message: Json) -> Iterator[Event]:
        if message["method"] == "session/request_permission":
            yield from self._on_request(message)
        elif message["method"] != "session/update":
            yield from super().on_message(message)
        elif self.prompts:  # or else it is the history that loading a session replays
            yield from self.on_update(message["params"]["update"])

    def on_update(self, update: Json) -> Iterator[Event]:
        match update:
            case {"sessionUpdate": "agent_message_chunk", "content": {"text": str(text)}} if text:
                if self.pieces and update.get("messageId") != self._message_id:
                    self.pieces.append("\n\n")
                    yield Said("\n\n")
                self._message_id = update.get("messageId")
                self.pieces.append(text)
                yield Said(text)
            case {"sessionUpdate": "tool_call" | "tool_call_update"}:
                yield from self._on_call(update)
            case {"sessionUpdate": "usage_update", "cost": {"amount": cost, "currency": "USD"}}:
                totals = frozenset({"cost_usd"})
                self.used = self.used._replace(cost_usd=common.number(cost), running_totals=totals)
                yield self.used

    def track(self, fields: Json) -> Call:
        """Add what the program has said of a tool call to what is known of it."""
        if (id := fields["toolCallId"]) not in self.tools:
            self.tools[id] = Call(self.turn.cwd)
            self.pieces.clear()
        self.tools[id].update(fields)
        return self.tools[id]

    def is_the_buses(self, call: Call) -> bool:
        return call.kind in ("", "other") and bool(BUS_TOOL.fullmatch(call.name))

    def on_result(self, id: str, call: Call) -> Iterator[Event]:
        yield ToolResult(call.output, call.status == "failed")
        yield from self._give_up(id)

    def on_stop(self, result: Json) -> Iterator[Event]:
        """Handle the response to a prompt."""
        self.prompts -= 1
        tokens = self.count(result.get("usage"))
        yield self.used
        yield from self._give_up()
        text, reason = "".join(self.pieces), result.get("stopReason")
        last = self.pieces[-1] if self.pieces else ""
        worked = bool(self.tools)
        if self._denial and not text and not self.unsent:  # some programs stop at a denial
            self.unsent.append(self._denial)
        self.pieces, self.tools, self._denial = [], {}, ""
        if reason == "cancelled" and (self.unsent or self.calls):
            return
        if reason in STOPS:
            yield Ended("failed", f"{STOPS[reason]}\n\n{text}".strip())
        elif self.is_error(last, None if worked and self._repeats == MOST_REPEATS else tokens):
            yield self.failure(last)
        elif worked and tokens and ERROR.match(last) and self._repeats < MOST_REPEATS:
            # The earlier steps may explain the tokens. A prompt with no steps tells who spoke.
            self._repeats += 1
            self.unsent.append(REPEAT)
        elif text or worked or tokens or self.answers or self.unsent:
            self.answers.append(text)
        else:
            yield Ended("failed", "The program ended its turn and gave no answer")

    def count(self, usage: Json | None) -> int | None:
        """Add a prompt's tokens to the turn's, and return their number if the program gave it."""
        if not usage:
            return 0 if "tokens" in self.memo else None
        read, written, total = (
            common.number(usage.get(f"{kind}Tokens")) for kind in ("input", "output", "total")
        )
        read = max(read, total - written)  # some count cached tokens only in the total
        before = self.memo.get("tokens", (0, 0))
        self.memo["tokens"] = [read, written]
        if self.memo["agent"] in COUNTS_WHOLE_PROCESS:
            read, written = max(0, read - before[0]), max(0, written - before[1])
        self.used = self.used._replace(
            input_tokens=self.used.input_tokens + read,
            output_tokens=self.used.output_tokens + written,
        )
        return int(read + written)

    def is_error(self, piece: str, tokens: int | None) -> bool:
        """Whether the last piece of a reply is the program's error: the model then wrote nothing."""
        if tokens:
            return False
        signs = bool(ERROR.match(piece)), self.failure(piece).outcome != "failed"
        return all(signs) if tokens is None else any(signs)

    def _on_call(self, fields: Json) -> Iterator[Event]:
        id = fields["toolCallId"]
        was_finished = id in self.tools and self.tools[id].is_finished
        call = self.track(fields)
        if call.is_described:
            yield from _announce(call)
        if call.is_finished and not was_finished:
            self.pieces.clear()
            yield from self.on_result(id, call)

    def _on_request(self, message: Json) -> Iterator[Event]:
        call = self.track(message["params"]["toolCall"])
        yield from _announce(call)
        can_allow = any(one["kind"] == "allow_once" for one in message["params"]["options"])
        if can_allow and self.is_the_buses(call):
            yield _choose(message, "allow_once")
            return
        self.memo["asked"] = self.memo.get("asked", 0) + 1
        request = call.request(str(self.memo["asked"]))
        self._asked[request.id] = message, request
        if can_allow:
            yield request
        else:  # nobody is asked, as their yes could not be passed on
            yield from self.answer(request.id, Verdict(False, NOT_ONCE))
            yield Denied(request)

    def _give_up(self, call_id: str | None = None) -> Iterator[Event]:
        """Close the requests that the program no longer waits for: one call's, or all."""
        for message, request in list(self._asked.values()):
            if call_id in (None, message["params"]["toolCall"]["toolCallId"]):
                del self._asked[request.id]
                yield _choose(message, None)
                yield Denied(request)

    def _steered(self, text: str, response: Json) -> Iterator[Event]:
        if response.get("outcome") != "injected":
            self.unsent.append(text)
        yield from ()

    def _take_unsent(self) -> str:
        text, self.unsent = "\n\n".join(self.unsent), []
        return text


def _announce(call: Call) -> Iterator[Event]:
    if not call.announced:
        call.announced = True
        yield ToolCall(call.title)


def _as_prompt(text: str) -> Json:
    return {"prompt": [{"type": "text", "text": common.as_text(text)}]}


def _choose(request: Json, kind: str | None) -> Send:
    """Pick the option of that kind. If there is none, cancel: an "always" would outlast the call."""
    outcome: dict[str, Any] = {"outcome": "cancelled"}
    for option in request["params"]["options"]:
        if option["kind"] == kind:
            outcome = {"outcome": "selected", "optionId": option["optionId"]}
            break
    return Send({"jsonrpc": "2.0", "id": request["id"], "result": {"outcome": outcome}})
