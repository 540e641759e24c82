"""The driver for Codex."""

import re
from pathlib import Path

import tomlkit

from bus.base.agents import CODEX
from dispatcher.agents import common
from dispatcher.agents.common import SERVER, number, option
from dispatcher.agents.contract import Launch, Turn, TurnOutcome, TurnResult

# Only Codex's log tells a refused request to leave the sandbox from a command that failed.
REFUSAL = re.compile(r"tools::router: error=(?:(\w+) failed: .*Rejected\(|patch rejected)")


def launch(turn: Turn) -> Launch:
    common.save_session(turn.folder, turn.session)
    prompt = common.as_text(turn.prompt)
    if turn.session and turn.persona:  # a session keeps the instructions that it began with
        prompt = f"Your instructions for this turn:\n{turn.persona}\n\n{prompt}"
    resume = ["resume", turn.session] if turn.session else []
    argv = ["codex", "exec", "--json", "--skip-git-repo-check", *_options(turn), *turn.args]
    return Launch([*argv, *resume, "-"], prompt)


def chat(turn: Turn) -> Launch:
    resume = ["resume", turn.session] if turn.session else []
    return Launch(["codex", *resume, *_options(turn)])


def report(folder: Path, status: int | None, stdout: str, stderr: str) -> TurnResult:
    stream = common.events(stdout)
    items = [event["item"] for event in common.of_type(stream, "item.completed")]
    usage = common.last(stream, "turn.completed").get("usage", {})
    outcome: TurnOutcome = "answered"
    text = common.last(items, "agent_message").get("text", "")
    if status != 0 or not usage:
        error = common.last(stream, "turn.failed").get("error", {})
        fatal = stderr.rpartition("\nError: ")[2]  # without the warnings before it
        text = error.get("message") or common.error_text(status, fatal)
        outcome = common.classify_error(text, CODEX)
    return TurnResult(
        outcome=outcome,
        text=text,
        session=common.last(stream, "thread.started").get("thread_id")
        or common.saved_session(folder),
        input_tokens=number(usage.get("input_tokens")),
        output_tokens=number(usage.get("output_tokens")),
        running_totals=frozenset({"input_tokens", "output_tokens"} if usage else ()),
        denied_tools=sorted({tool or "apply_patch" for tool in REFUSAL.findall(stderr)}),
    )


def _options(turn: Turn) -> list[str]:
    server = {
        **common.tool_server(turn),
        "enabled": True,
        "required": True,  # or a slow start would leave the turn without the bus's tools
        "omit_tools_from": ["deferred", "code_mode"],  # or newer models must search for them
        "default_tools_approval_mode": "approve",
        "startup_timeout_sec": common.START_TIMEOUT,
        "tool_timeout_sec": common.TOOL_TIMEOUT,
    }
    config = {f"mcp_servers.{SERVER}.{key}": value for key, value in server.items()}
    if turn.read_only or not turn.profile:  # a profile chooses its own sandbox
        config["sandbox_mode"] = "read-only" if turn.read_only else "workspace-write"
    if turn.persona:
        config["developer_instructions"] = turn.persona
    if not turn.memory:
        config["features.memories"] = False
    overrides = (f"{key}={tomlkit.item(value).as_string()}" for key, value in config.items())
    return [
        *option("config", *overrides),
        *option("model", turn.model),
        *option("profile", _profile(turn)),
    ]


def _profile(turn: Turn) -> str | None:
    """Return the profile, checking that it exists. Codex would run without it and its limits."""
    path = CODEX.folder(turn.env) / f"{turn.profile}.config.toml"
    if turn.profile and not path.is_file():
        raise ValueError(f"Codex has no profile {turn.profile!r}: {path} does not exist")
    return turn.profile
