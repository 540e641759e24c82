"""The driver for Gemini CLI."""

from collections.abc import Iterator

from bus.base.agents import GEMINI
from bus.base.permissions import Verdict
from bus.errors import Refused
from dispatcher.agents import common, gemini_guards, gemini_home
from dispatcher.agents.acp_tools import Call
from dispatcher.agents.acp_turn import AcpTurn
from dispatcher.agents.common import option
from dispatcher.agents.contract import Driver, Launch, Turn
from dispatcher.agents.events import Denied, Ended, Event, Json, Opened, Write

TOO_LONG = "The conversation is too long for the model's context window"


def launch(turn: Turn) -> Launch:
    if why := gemini_guards.objection(turn.env, turn.cwd):
        raise Refused(why)
    common.tool_server(turn)
    argv = ["gemini", "--acp", "--skip-trust", *option("model", turn.model), *turn.args]
    return Launch(argv, env=gemini_home.make(turn, headless=True))


def chat(turn: Turn) -> Launch:
    argv = ["gemini", *option("model", turn.model), *option("resume", turn.session)]
    return Launch(argv, env=gemini_home.make(turn, headless=False))


def drive(turn: Turn, memo: Json) -> Driver:
    return GeminiDriver(turn, memo)


class GeminiDriver(AcpTurn):
    """Cancelling a prompt would erase all of its steps, so a hook ends it between two of them.

    With hooks turned off, steering and a denial's reason are read only after the answer.
    """

    program = GEMINI

    def hurry(self) -> Iterator[Event]:
        yield self._hook_says('{"continue": false}')

    def prompt(self) -> Iterator[Event]:
        yield self._hook_says("{}")
        yield from super().prompt()

    def answer(self, request_id: str, verdict: Verdict) -> Iterator[Event]:
        events = list(super().answer(request_id, verdict))
        if self.unsent:  # first, or it would go on without a denial's reason
            yield from self.hurry()
        yield from events

    def on_update(self, update: Json) -> Iterator[Event]:
        if (update.get("_meta") or {}).get("reset"):  # the model starts its reply again
            self.pieces.clear()
        yield from super().on_update(update)

    def track(self, fields: Json) -> Call:
        """Gemini sends no arguments. The id starts with the tool, and a command is its own title."""
        call = super().track(fields)
        tool = fields["toolCallId"].partition("__")[0]
        if call.kind == "execute" and "title" in fields:
            call.arguments["command"] = fields["title"]
        elif call.kind == "other" or not call.name:
            call.name = tool
        call.routine = tool == "read_file" and bool(self.turn.denied_reads)
        return call

    def on_result(self, id: str, call: Call) -> Iterator[Event]:
        yield from super().on_result(id, call)
        # No rule would let it start a subagent, whose kind is "think".
        if (
            call.output.endswith("denied by policy.")
            and call.status == "failed"
            and call.kind != "think"
        ):
            yield Denied(call.request(id))

    def on_stop(self, result: Json) -> Iterator[Event]:
        if result.get("stopReason") == "max_tokens":  # which it says of the input
            self.count(result.get("usage"))
            yield self.used
            yield Ended("context_full", TOO_LONG)
        else:
            yield from super().on_stop(result)

    def on_error(self, error: Json) -> Iterator[Event]:
        if not (self.turn.session or self.tools or "tokens" in self.memo):
            yield Opened(None)  # it keeps no session in which the model never replied
        yield from super().on_error(error)

    def failure(self, text: str) -> Ended:
        home = str(self.turn.folder / gemini_home.FOLDER)
        return super().failure(text.replace(home, "~"))  # name the user's own files

    def _hook_says(self, output: str) -> Write:
        return Write(self.turn.folder / gemini_home.HOOK_OUTPUT, output)
