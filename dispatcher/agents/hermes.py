"""The driver for Hermes Agent. It has no MCP flag, so the bus's tools come from the plugin."""

import json
import time
from pathlib import Path
from uuid import uuid4

from bus.base.agents import HERMES
from dispatcher.agents import common, hermes_state
from dispatcher.agents.common import option
from dispatcher.agents.contract import Launch, Turn, TurnOutcome, TurnResult

MAX_ARGUMENT_BYTES = 120_000  # Linux allows 128 KiB
NO_MEMORY = {"memory": {"memory_enabled": False, "user_profile_enabled": False, "provider": ""}}


def launch(turn: Turn) -> Launch:
    common.save_session(turn.folder, turn.session)
    # Hermes names a new session only as it exits. This tag finds one that was cut short.
    source = f"crossbus-{uuid4().hex[:12]}"
    root, _ = HERMES.locate(HERMES.folder(turn.env))
    start = {"root": str(root), "source": source, "time": time.time()}
    common.write(turn.folder / "start.json", json.dumps(start))
    argv = [*_command(turn), "--cli", "--quiet", f"--source={source}", *turn.args]
    return Launch([*argv, f"--query={_query(turn)}"], env=_environment(turn) | _memory(turn))


def chat(turn: Turn) -> Launch:
    return Launch(_command(turn), env=_environment(turn))


def report(folder: Path, status: int | None, stdout: str, stderr: str) -> TurnResult:
    log, named, rest = stderr.rpartition("\nsession_id: ")
    session = rest.partition("\n")[0] if named else common.saved_session(folder)
    start = common.read_json(folder / "start.json")
    state = start and hermes_state.find(start["root"], session, start["source"], start["time"])
    outcome: TurnOutcome = "answered"
    text = _answer(state.opening if state else "", stdout)
    if status != 0 or not text or (state and not state.opening):
        text = common.error_text(status, f"{_error(stdout)}\n{log}" if named else stdout + stderr)
        outcome = common.classify_error(text, HERMES) if status else "failed"
    if not state:
        return TurnResult(outcome=outcome, text=text, session=session)
    return TurnResult(
        outcome=outcome,
        text=text,
        session=state.session,
        input_tokens=state.input_tokens,
        output_tokens=state.output_tokens,
        cost_usd=state.cost_usd,
        running_totals=frozenset({"input_tokens", "output_tokens", "cost_usd"}),
        denied_tools=state.denied_tools,
    )


def _answer(opening: str, stdout: str) -> str:
    """Return the answer, without the warnings, reasoning and diffs that Hermes prints before it.

    `opening` comes from Hermes's database, which masks secrets, so it only locates the answer.
    """
    output = f"\n{stdout}"
    start = output.rfind(f"\n{opening}") if opening else 0
    if start < 0:
        start = output.find("\n" + opening.partition("\n")[0])
    return output[max(start, 0) :].strip("\n")


def _error(stdout: str) -> str:
    """Return the error at the end of the output. What precedes it may be any text."""
    output = f"\n{stdout.strip()}"
    start = max(output.rfind("\nAPI call failed"), output.rfind("\nHTTP "))
    return output[start if start >= 0 else output.rfind("\n") :]


def _command(turn: Turn) -> list[str]:
    profile = ["--profile", turn.profile] if turn.profile else []
    resume = [f"--resume={turn.session}", "--no-restore-cwd"] if turn.session else []
    return ["hermes", *profile, "chat", *resume, *option("model", turn.model)]


def _query(turn: Turn) -> str:
    """Return the prompt as an argument, which is all Hermes takes, or point to a file with it."""
    if len(turn.prompt.encode()) <= MAX_ARGUMENT_BYTES and "\0" not in turn.prompt:
        return common.as_text(turn.prompt)
    path = common.write(turn.folder / "message.txt", turn.prompt)
    return f"Your message is in the file {path}. Read all of it, then do as it says."


def _environment(turn: Turn) -> dict[str, str | None]:
    # If Hermes started the daemon, these variables would make the worker part of that run.
    inherited = ("HERMES_KANBAN_TASK", "HERMES_KANBAN_GOAL_MODE", "HERMES_SESSION_")
    env: dict[str, str | None] = {name: None for name in turn.env if name.startswith(inherited)}
    if turn.persona:
        env["HERMES_EPHEMERAL_SYSTEM_PROMPT"] = turn.persona
    return {**env, **turn.identity}


def _memory(turn: Turn) -> dict[str, str | None]:
    """Turn memory off with a managed config, unless an administrator's has that one slot."""
    if turn.memory or turn.env.get("HERMES_MANAGED_DIR") or Path("/etc/hermes").is_dir():
        return {}
    config = common.write(turn.folder / "managed/config.yaml", json.dumps(NO_MEMORY))
    return {"HERMES_MANAGED_DIR": str(config.parent)}
