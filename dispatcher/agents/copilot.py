"""The driver for GitHub Copilot CLI."""

import json
from collections.abc import Iterator
from dataclasses import replace

from bus.base.agents import COPILOT
from bus.errors import Refused
from dispatcher.agents import common
from dispatcher.agents.acp_tools import Call
from dispatcher.agents.acp_turn import AcpTurn
from dispatcher.agents.common import SERVER, option
from dispatcher.agents.contract import Driver, Launch, Turn
from dispatcher.agents.events import Denied, Event, Json

INSTRUCTIONS = "COPILOT_CUSTOM_INSTRUCTIONS_DIRS"
ALLOWING = ("--allow-all", "--allow-tool", "--yolo")
SEARCHING = ("grep", "rg")  # these show the text of files that `read(PATH)` denies
EMPTY_REPLY = "Error: No response was returned."  # the one error that uses tokens


def launch(turn: Turn) -> Launch:
    if turn.denied_reads and any(arg.startswith("--available-tools") for arg in turn.args):
        raise Refused(
            "With --available-tools in args, Copilot's search could show what a Read rule in "
            "denied_tools denies. Use --excluded-tools instead."
        )
    # Over ACP it would allow `git init && anything` under `shell(git:*)`, so the bus judges those.
    judged = "shell", *common.asked_tools(turn, COPILOT)
    allowed = [rule for rule in turn.allowed_tools if rule.partition("(")[0] not in judged]
    turn = replace(turn, allowed_tools=allowed)
    if turn.env.get("COPILOT_ALLOW_ALL") or any(arg.startswith(ALLOWING) for arg in turn.args):
        # It would not ask, so a read-only turn must not write at all.
        turn = replace(turn, denied_tools=[*turn.denied_tools, *common.asked_tools(turn, COPILOT)])
    argv = ["copilot", "--acp", "--no-ask-user", "--no-auto-update", *_options(turn), *turn.args]
    return Launch(argv, env=_environment(turn))


def chat(turn: Turn) -> Launch:
    argv = ["copilot", *_options(turn), *option("resume", turn.session)]
    return Launch(argv, env=_environment(turn))


def drive(turn: Turn, memo: Json) -> Driver:
    return CopilotDriver(turn, memo)


class CopilotDriver(AcpTurn):
    program = COPILOT
    _remark = ""

    def servers(self) -> list[Json]:
        return []  # it ignores these, and takes the bus's from the command line

    def on_update(self, update: Json) -> Iterator[Event]:
        match update:
            # Its own remarks come as the model's words, but each in one piece.
            case {"content": {"text": str(text)}} if text.startswith("Info: ") and not self.pieces:
                self._remark = text
            case _:
                yield from super().on_update(update)

    def on_stop(self, result: Json) -> Iterator[Event]:
        if not (self.pieces or self.tools):  # so those were the model's words after all
            self.pieces.append(self._remark)
        self._remark = ""
        yield from super().on_stop(result)

    def is_error(self, piece: str, tokens: int | None) -> bool:
        return piece.startswith(EMPTY_REPLY) or super().is_error(piece, tokens)

    def is_the_buses(self, call: Call) -> bool:
        return False  # it never asks about those

    def on_result(self, id: str, call: Call) -> Iterator[Event]:
        yield from super().on_result(id, call)
        match call.latest:
            case {"rawOutput": {"code": "denied"}}:
                yield Denied(call.request(id))
            case {"rawOutput": {"code": "rejected"}}:
                return  # it is about to end the prompt by itself
        # A second prompt cancels the first, with its tools. Between two steps that loses nothing.
        if self.unsent and all(one.is_finished for one in self.tools.values()):
            yield from self.prompt()


def _options(turn: Turn) -> list[str]:
    server = {**common.tool_server(turn), "tools": ["*"], "timeout": common.TOOL_TIMEOUT * 1000}
    servers = common.write(turn.folder / "mcp.json", json.dumps({"mcpServers": {SERVER: server}}))
    return [
        *option("additional-mcp-config", f"@{servers}"),
        *option("allow-tool", SERVER, *turn.allowed_tools),
        *option("deny-tool", *common.denied_tools(turn, COPILOT)),
        *option("deny-tool", *(f"read({glob})" for glob in turn.denied_reads)),
        *option("excluded-tools", *(SEARCHING if turn.denied_reads else ())),
        *option("model", turn.model),
        *option("add-dir", *(turn.folders or ())),
    ]


def _environment(turn: Turn) -> dict[str, str | None]:
    if not turn.persona:
        return {}
    persona = common.write(turn.folder / "persona/persona.instructions.md", turn.persona)
    return {INSTRUCTIONS: ",".join(filter(None, [turn.env.get(INSTRUCTIONS), str(persona.parent)]))}
