"""The driver for Claude Code."""

import json
from pathlib import Path

from bus.base.agents import CLAUDE
from dispatcher.agents import common
from dispatcher.agents.common import SERVER, number, option
from dispatcher.agents.contract import Launch, Turn, TurnOutcome, TurnResult


def launch(turn: Turn) -> Launch:
    common.save_session(turn.folder, turn.session)
    headless = ["--print", "--verbose", "--input-format=stream-json", "--output-format=stream-json"]
    message = {
        "type": "user",
        "message": {"role": "user", "content": common.as_text(turn.prompt)},
        "client_composed": True,  # or `@path` anywhere in the text would attach that file
    }
    argv = ["claude", *headless, "--permission-mode=dontAsk", *_options(turn), *turn.args]
    return Launch(argv, json.dumps(message) + "\n", _environment(turn))


def chat(turn: Turn) -> Launch:
    return Launch(["claude", *_options(turn)], env=_environment(turn))


def report(folder: Path, status: int | None, stdout: str, stderr: str) -> TurnResult:
    stream = common.events(stdout)
    result = common.last(stream, "result")
    outcome: TurnOutcome = "answered"
    text = result.get("result", "")
    if status != 0 or result.get("is_error", True):
        text = text or "\n".join(result.get("errors", [])) or common.error_text(status, stderr)
        outcome = common.classify_error(f"HTTP {result.get('api_error_status')} {text}", CLAUDE)
    start = next((event for event in stream if event.get("subtype") == "init"), {})
    # A background task that ends wakes the model again, and each waking has its own result.
    results = common.of_type(stream, "result")
    usages = [each.get("usage") or {} for each in results]
    denials = [denial for each in results for denial in each.get("permission_denials") or []]
    read = ("input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens")
    return TurnResult(
        outcome=outcome,
        text=text,
        session=start.get("session_id") or common.saved_session(folder),
        input_tokens=sum(number(usage.get(kind)) for usage in usages for kind in read),
        output_tokens=sum(number(usage.get("output_tokens")) for usage in usages),
        cost_usd=number(result.get("total_cost_usd")),
        running_totals=frozenset({"cost_usd"} if result.get("total_cost_usd") else ()),
        denied_tools=sorted({denial["tool_name"] for denial in denials}),
    )


def _options(turn: Turn) -> list[str]:
    # Without alwaysLoad the model would have to search for the bus's tools.
    servers = {"mcpServers": {SERVER: {**common.tool_server(turn), "alwaysLoad": True}}}
    options = [
        *option("mcp-config", common.write(turn.folder / "mcp.json", json.dumps(servers))),
        *option("allowedTools", f"mcp__{SERVER}", *turn.allowed_tools),
        *option("disallowedTools", *common.denied_tools(turn, CLAUDE)),
        *option("model", turn.model),
        *option("resume", turn.session),
    ]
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
