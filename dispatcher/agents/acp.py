"""The driver for any program that speaks the Agent Client Protocol: a bot's `acp` setting."""

from collections.abc import Iterator

from bus.base.agents import ACP
from dispatcher.agents import common
from dispatcher.agents.acp_turn import AcpTurn
from dispatcher.agents.contract import Driver, Launch, Turn
from dispatcher.agents.events import Ended, Event, Json

JOINS_PROMPTS = ("OpenCode",)  # in most programs, a second prompt cancels the first


def launch(turn: Turn) -> Launch:
    common.tool_server(turn)
    return Launch([*turn.command, *turn.args])


def chat(turn: Turn) -> Launch:
    raise ValueError(
        "ACP has no way to open a session for a person. "
        f"Resume session {turn.session} with the program's own command, in {turn.cwd}."
    )


def drive(turn: Turn, memo: Json) -> Driver:
    return AcpDriver(turn, memo)


class AcpDriver(AcpTurn):
    program = ACP

    @property
    def can_steer(self) -> bool:
        return bool(self.memo.get("steering")) or self.memo.get("agent") in JOINS_PROMPTS

    def hurry(self) -> Iterator[Event]:
        yield from self.prompt() if self.memo["agent"] in JOINS_PROMPTS else super().hurry()

    def configure(self, session: Json) -> Iterator[Event]:
        if self.turn.persona:  # the protocol has no system prompt
            self.unsent.insert(0, self.turn.persona)
        if not (model := self.turn.model):
            return
        options = session.get("configOptions") or []
        if option := next((one for one in options if one.get("category") == "model"), None):
            choice = {"configId": option["id"], "value": model}
            yield self.call("session/set_config_option", choice, lambda _: iter(()))
        elif session.get("models"):
            yield self.call("session/set_model", {"modelId": model}, lambda _: iter(()))
        else:
            yield Ended("failed", "The program offers no choice of model: unset the bot's model")
