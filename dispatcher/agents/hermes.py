"""The driver for Hermes Agent: `hermes chat`, which adapters/hermes/worker makes speak ACP."""

import json
import sys
from collections.abc import Iterator
from pathlib import Path

from bus.admin.checks import find_program
from bus.base.agents import HERMES
from bus.base.permissions import PermissionRequest, Verdict
from dispatcher.agents import common, hermes_python
from dispatcher.agents.acp_turn import AcpTurn
from dispatcher.agents.common import option
from dispatcher.agents.contract import Launch, Turn
from dispatcher.agents.events import Event, Json, Opened, Used

NO_MEMORY = {"memory": {"memory_enabled": False, "user_profile_enabled": False, "provider": ""}}


class HermesTurn(AcpTurn):
    """The worker says outright what the answer is, so nothing is guessed from the agent's words."""

    program = HERMES

    def __init__(self, turn: Turn, memo: Json) -> None:
        super().__init__(turn, memo)
        self._used_before = memo.get("used", [0, 0, 0])

    def servers(self) -> list[Json]:
        return []  # the worker has the plugin's tools

    def answer(self, request_id: str, verdict: Verdict) -> Iterator[Event]:
        reply = list(super().answer(request_id, verdict))
        if self.unsent:  # a denial's reason goes first, to be part of the tool's result
            yield from self.hurry()
        yield from reply

    def on_message(self, message: Json) -> Iterator[Event]:
        if message["method"] == "_hermes/used":
            self.memo["used"] = totals = message["params"]
            yield Used(*(now - then for now, then in zip(totals, self._used_before, strict=True)))
            return
        for event in super().on_message(message):
            if isinstance(event, PermissionRequest):
                event = event._replace(**message["params"]["_meta"])
            yield event

    def on_stop(self, result: Json) -> Iterator[Event]:
        self.prompts -= 1
        ending = result["_meta"]
        yield Opened(ending["session"])  # compressing a session may give it a new id
        if ending["error"]:
            yield self.failure(ending["error"])
        else:
            self.answers.append(ending["answer"])


drive = HermesTurn


def launch(turn: Turn) -> Launch:
    if any(arg.partition("=")[0] == "--image" for arg in turn.args):
        raise ValueError("Hermes cannot take --image in args. Attach the image to the message.")
    name, *args = _command(turn)
    start = [name]  # if it is missing, that is reported as for any program
    if program := find_program(name, turn.cwd, turn.env.get("PATH", "")):
        options = {"python": sys.executable, "screens": bool(turn.denied_tools or turn.read_only)}
        start = [*hermes_python.worker_command(program, turn.env), json.dumps(options)]
    # The worker takes its prompts on stdin, in the place of this query.
    args += ["--cli", "--quiet", "--source=crossbus", *turn.args, "--query=unused"]
    return Launch([*start, *args], env=_environment(turn) | _memory(turn))


def chat(turn: Turn) -> Launch:
    return Launch(_command(turn), env=_environment(turn))


def _command(turn: Turn) -> list[str]:
    profile = ["--profile", turn.profile] if turn.profile else []
    resume = [f"--resume={turn.session}", "--no-restore-cwd"] if turn.session else []
    return ["hermes", *profile, "chat", *resume, *option("model", turn.model)]


def _environment(turn: Turn) -> dict[str, str | None]:
    # If Hermes started the daemon, these variables would make the worker part of that run.
    inherited = ("HERMES_KANBAN_TASK", "HERMES_KANBAN_GOAL_MODE", "HERMES_SESSION_")
    env: dict[str, str | None] = {name: None for name in turn.env if name.startswith(inherited)}
    if turn.persona:
        env["HERMES_EPHEMERAL_SYSTEM_PROMPT"] = turn.persona
    return env


def _memory(turn: Turn) -> dict[str, str | None]:
    """Turn memory off with a managed config, unless an administrator's has that one slot."""
    if turn.memory or turn.env.get("HERMES_MANAGED_DIR") or Path("/etc/hermes").is_dir():
        return {}
    config = common.write(turn.folder / "managed/config.yaml", json.dumps(NO_MEMORY))
    return {"HERMES_MANAGED_DIR": str(config.parent)}
