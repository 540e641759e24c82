"""Gemini CLI."""

from pathlib import Path

from dispatcher.agents import common, gemini_home
from dispatcher.agents.common import Event, option
from dispatcher.agents.contract import Launch, Outcome, Report, Turn

SIGNS: dict[Outcome, str] = {
    "session_lost": r"Error resuming session",
    "rate_limited": r"^173:|RESOURCE_EXHAUSTED|exhausted your .*(quota|capacity)",
    "logged_out": r"^(41|145):|API_KEY_INVALID|API key not valid|UNAUTHENTICATED",
}


def launch(turn: Turn) -> Launch:
    common.keep_session(turn.folder, turn.session)
    argv = ["gemini", "--output-format=stream-json", "--skip-trust", *_options(turn), *turn.args]
    return Launch(argv, f"/{gemini_home.COMMAND} {turn.prompt}", gemini_home.make(turn))


def chat(turn: Turn) -> Launch:
    return Launch(["gemini", *_options(turn)], env=gemini_home.make(turn))


def report(folder: Path, status: int | None, stdout: str, stderr: str) -> Report:
    stream = common.events(stdout)
    result = common.last(stream, "result")
    outcome: Outcome = "answered"
    text = _final_text(stream)
    if status != 0 or result.get("status") != "success":
        error = result.get("error") or common.last(stream, "error")
        text = error.get("message") or common.complaint(status, stderr)
        outcome = common.diagnose(f"{status}: {text}", SIGNS)
    stats = result.get("stats", {})
    return Report(
        outcome=outcome,
        text=text,
        session=common.last(stream, "init").get("session_id") or common.kept_session(folder),
        input_tokens=stats.get("input_tokens", 0),
        output_tokens=stats.get("output_tokens", 0),
        denied_tools=_denied(stream),
    )


def _final_text(stream: list[Event]) -> str:
    """What the model said after its last tool call. It comes in pieces."""
    pieces: list[str] = []
    for event in stream:
        if event.get("type") == "tool_result":
            pieces.clear()
        elif event.get("role") == "assistant":
            pieces.append(event["content"])
    return "".join(pieces)


def _denied(stream: list[Event]) -> list[str]:
    return []


def _options(turn: Turn) -> list[str]:
    return [*option("model", turn.model), *option("resume", turn.session)]
