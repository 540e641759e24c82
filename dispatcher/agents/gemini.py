"""The driver for Gemini CLI."""

from pathlib import Path

from bus.base.agents import GEMINI
from dispatcher.agents import common, gemini_home
from dispatcher.agents.common import Event, number, option
from dispatcher.agents.contract import Launch, Turn, TurnOutcome, TurnResult

MAX_INPUT_BYTES = 8 * 1024 * 1024  # Gemini drops whatever follows
NO_CALL = "Gemini never asked its model: the prompt is too long for it, or a hook stopped the turn"


def launch(turn: Turn) -> Launch:
    prompt = f"/{gemini_home.COMMAND} {turn.prompt}"
    if len(prompt.encode()) > MAX_INPUT_BYTES:
        raise ValueError("The prompt is too long: Gemini reads at most 8 MiB")
    common.save_session(turn.folder, turn.session)
    argv = ["gemini", "--output-format=stream-json", "--skip-trust", *_options(turn), *turn.args]
    return Launch(argv, prompt, gemini_home.make(turn))


def chat(turn: Turn) -> Launch:
    return Launch(["gemini", *_options(turn)], env=gemini_home.make(turn))


def report(folder: Path, status: int | None, stdout: str, stderr: str) -> TurnResult:
    stream = common.events(stdout)
    result = common.last(stream, "result")
    stats = result.get("stats") or {}
    outcome: TurnOutcome = "answered"
    text = _final_text(stream)
    if status != 0 or result.get("status") != "success":
        error = result.get("error") or common.last(stream, "error")
        text = error.get("message") or common.error_text(status, stderr)
        outcome = common.classify_error(f"{status}: {text}", GEMINI)
        text = text.replace(str(folder / gemini_home.FOLDER), "~")  # name the user's own files
    elif not text and not stats.get("models"):  # Gemini reports this as a success
        outcome, text = "failed", NO_CALL
    session = common.last(stream, "init").get("session_id")
    if outcome != "answered" and status is not None and not common.of_type(stream, "tool_use"):
        session = None  # it saves no session in which the model never replied
    return TurnResult(
        outcome=outcome,
        text=text,
        session=session or common.saved_session(folder),
        input_tokens=number(stats.get("input_tokens")),
        output_tokens=number(stats.get("output_tokens")),
        denied_tools=_denied(stream),
    )


def _final_text(stream: list[Event]) -> str:
    """Join the pieces of text that the model sent after its last tool call."""
    pieces: list[str] = []
    for event in stream:
        if event.get("type") == "tool_result":
            pieces.clear()
        elif event.get("role") == "assistant":
            pieces.append(event["content"])
    return "".join(pieces)


def _denied(stream: list[Event]) -> list[str]:
    results = common.of_type(stream, "tool_result")
    denied = {e["tool_id"] for e in results if e.get("error", {}).get("type") == "policy_violation"}
    calls = common.of_type(stream, "tool_use")
    return sorted({call["tool_name"] for call in calls if call["tool_id"] in denied})


def _options(turn: Turn) -> list[str]:
    return [*option("model", turn.model), *option("resume", turn.session)]
