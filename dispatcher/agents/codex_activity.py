"""Follow what Codex says, does and uses in one run."""

from collections.abc import Iterator

from dispatcher.agents import codex_items
from dispatcher.agents.common import number
from dispatcher.agents.events import Denied, Event, Json, Said, ToolCall, ToolResult, Used


class Activity:
    def __init__(self, memo: Json) -> None:
        self.calls: dict[str, Json] = {}  # the tool calls under way
        self.asked: set[str] = set()  # the calls that it asked about
        self._memo = memo
        self._turns: set[str] = set()
        self._streamed: set[str] = set()
        self._answers: list[str] = []
        self._last_words = ""  # an answer, unless a tool call follows
        self._used = Used(0, 0)
        self._has_subagents = False

    @property
    def answer(self) -> str:
        return "\n\n".join(filter(None, (*self._answers, self._last_words)))

    @property
    def may_go_on(self) -> bool:
        """Whether a command or a subagent may outlast the turn."""
        return bool(self.calls) or self._has_subagents

    def notice(self, method: str, params: Json) -> Iterator[Event]:
        own = params.get("threadId") == self._memo.get("thread")  # or else a subagent's
        match method, params:
            case "turn/started", {"turn": turn}:
                self._turns.add(turn["id"])
            case "item/started", {"item": item} if title := codex_items.title(item):
                self.calls[item["id"]] = item
                self._last_words = "" if own else self._last_words
                yield ToolCall(title)
            case "item/completed", {"item": item}:
                self._has_subagents |= item["type"] in ("collabAgentToolCall", "subAgentActivity")
                if self.calls.pop(item["id"], None):
                    yield from self._result(item)
                elif own:
                    yield from self._message(item)
            case "item/agentMessage/delta", {"itemId": id, "delta": delta} if own:
                self._streamed.add(id)
                yield Said(delta)
            case "error", {"willRetry": True, "error": error}:
                yield ToolResult(codex_items.error_text(error), failed=True)
            case "thread/tokenUsage/updated", _:
                yield from self._count(params)

    def _result(self, item: Json) -> Iterator[Event]:
        yield codex_items.result(item)
        refused = item.get("status") == "declined" and item["id"] not in self.asked
        if refused and (request := codex_items.request(item["id"], item)):
            yield Denied(request)

    def _message(self, item: Json) -> Iterator[Event]:
        if item["type"] == "agentMessage":
            self._last_words = item["text"]
            yield Said("\n" if item["id"] in self._streamed else f"{item['text']}\n")
        # A message that came too late to change an answer gets one of its own.
        if item["type"] == "userMessage" or item.get("phase") == "partial_answer":
            self._answers.append(self._last_words)
            self._last_words = ""

    def _count(self, params: Json) -> Iterator[Event]:
        """Add up the calls to the model. Codex repeats the last after an error, and on resuming."""
        usage, totals = params["tokenUsage"], self._memo.setdefault("totals", {})
        if params["turnId"] in self._turns and usage["total"] != totals.get(params["threadId"]):
            self._used = Used(
                self._used.input_tokens + number(usage["last"]["inputTokens"]),
                self._used.output_tokens + number(usage["last"]["outputTokens"]),
            )
            yield self._used
        totals[params["threadId"]] = usage["total"]
