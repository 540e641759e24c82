"""The driver for GitHub Copilot CLI."""

import json
from pathlib import Path
from uuid import uuid4

from bus.base.agents import COPILOT
from dispatcher.agents import common
from dispatcher.agents.common import SERVER, Event, number, option
from dispatcher.agents.contract import Launch, Turn, TurnOutcome, TurnResult

INSTRUCTIONS = "COPILOT_CUSTOM_INSTRUCTIONS_DIRS"
PERMISSIONS = {
    "bash": "shell",
    "apply_patch": "write",
    "create": "write",
    "edit": "write",
    "web_fetch": "url",
}


def launch(turn: Turn) -> Launch:
    session = turn.session or str(uuid4())
    common.save_session(turn.folder, session)
    argv = [
        *("copilot", "--output-format=json", "--no-ask-user", "--no-auto-update"),
        *option("usage-output-file", turn.folder / "usage.json"),
        *option("session-id", None if turn.session else session),
        *_options(turn),
        *turn.args,
    ]
    return Launch(argv, common.as_text(turn.prompt), _environment(turn))


def chat(turn: Turn) -> Launch:
    return Launch(["copilot", *_options(turn)], env=_environment(turn))


def report(folder: Path, status: int | None, stdout: str, stderr: str) -> TurnResult:
    stream = common.events(stdout)
    outcome: TurnOutcome = "answered"
    text = common.last(stream, "assistant.message").get("data", {}).get("content", "")
    if status != 0 or not common.last(stream, "result"):
        error = common.last(stream, "session.error").get("data", {})
        text = error.get("message") or common.error_text(status, stderr)
        outcome = common.classify_error(f"{error.get('errorType')}: {text}", COPILOT)
    metrics = common.read_json(folder / "usage.json")
    usage = [model["usage"] for model in metrics.get("modelMetrics", {}).values()]
    return TurnResult(
        outcome=outcome,
        text=text,
        session=common.saved_session(folder),
        input_tokens=sum(number(each.get("inputTokens")) for each in usage),
        output_tokens=sum(number(each.get("outputTokens")) for each in usage),
        running_totals=frozenset({"input_tokens", "output_tokens"} if usage else ()),
        denied_tools=_denied(stream),
    )


def _denied(stream: list[Event]) -> list[str]:
    """Return the denied tools as `allowed_tools` names them, which is by kind of permission."""
    ends = (event["data"] for event in common.of_type(stream, "tool.execution_complete"))
    denied = {end["toolCallId"] for end in ends if end.get("error", {}).get("code") == "denied"}
    calls = (event["data"] for event in common.of_type(stream, "tool.execution_start"))
    return sorted({_permission(call) for call in calls if call["toolCallId"] in denied})


def _permission(call: Event) -> str:
    if server := call.get("mcpServerName"):
        return f"{server}({call['mcpToolName']})"
    tool: str = call["toolName"]
    return PERMISSIONS.get(tool, tool)


def _options(turn: Turn) -> list[str]:
    server = {**common.tool_server(turn), "tools": ["*"], "timeout": common.TOOL_TIMEOUT * 1000}
    servers = common.write(turn.folder / "mcp.json", json.dumps({"mcpServers": {SERVER: server}}))
    return [
        *option("additional-mcp-config", f"@{servers}"),
        *option("allow-tool", SERVER, *turn.allowed_tools),
        *option("deny-tool", *common.denied_tools(turn, COPILOT)),
        *option("model", turn.model),
        *option("resume", turn.session),
    ]


def _environment(turn: Turn) -> dict[str, str | None]:
    if not turn.persona:
        return {}
    persona = common.write(turn.folder / "persona/persona.instructions.md", turn.persona)
    return {INSTRUCTIONS: ",".join(filter(None, [turn.env.get(INSTRUCTIONS), str(persona.parent)]))}
