"""Parses a hook's input and formats its output, as the agent program's descriptor says."""

from typing import Any, NamedTuple

from bus.base.agents import HOOKS
from bus.errors import Invalid

MAX_TEXT = 8000


class HookEvent(NamedTuple):
    name: str  # the program's own name for the event
    event: str
    session: str
    folder: str
    text: str
    transcript: str


def parse(host: str, payload: Any) -> HookEvent | None:
    """Parse a hook's input. Return None for an event that does not affect a card."""
    if not (hooks := HOOKS.get(host)):
        raise Invalid(f"HOST is one of {', '.join(HOOKS)}.")
    session = _text(payload, "parentAgentId", "session_id", "sessionId").strip()
    if not session:
        raise Invalid("The input is not a hook's: it names no session.")
    implied = (name for field, name in hooks.event_by_field.items() if field in payload)
    name = next(implied, _text(payload, "hook_event_name"))
    is_prompt = _text(payload, "notification_type") in hooks.prompts
    event = hooks.events.get(name) or ("waiting" if is_prompt else None)
    if event == "opened" and payload.get("source") == "compact":
        event = "compacted"
    if not event or not _concerns_the_session(event, payload):
        return None
    folder, transcript = _text(payload, "cwd") or ".", _text(payload, "transcript_path")
    text = _event_text(event, payload, hooks.answer)
    return HookEvent(name, event, session, folder, text, transcript)


def context_output(host: str, hook: HookEvent, text: str) -> dict[str, Any]:
    """Return the hook output that adds `text` to the model's request."""
    added = {"additionalContext": text}
    wrapped = {"hookSpecificOutput": {"hookEventName": hook.name, **added}}
    return wrapped if HOOKS[host].wraps_output else added


def _concerns_the_session(event: str, payload: dict[str, Any]) -> bool:
    if _text(payload, "agent_id", "parentAgentId"):  # a subagent's turns are not its session's
        return event in ("waiting", "resumed")
    # Copilot calls a model's error recoverable even when it gives up after it.
    return not payload.get("recoverable") or payload.get("errorContext") == "model_call"


def _event_text(event: str, payload: dict[str, Any], answer_field: str) -> str:
    if event == "prompted":
        return _text(payload, "prompt")
    if event == "waiting":  # never the command itself, which may hold a secret
        tool = _text(payload, "tool_name")
        return f"Asks in its terminal whether to use {tool}." if tool else "Asks in its terminal."
    return _text(payload, answer_field, "error") or _text(payload.get("error"), "message")


def _text(payload: Any, *fields: str) -> str:
    values = map(payload.get, fields) if isinstance(payload, dict) else ()
    text = next((value for value in values if isinstance(value, str)), "")
    # JavaScript can cut a character in half, and PostgreSQL stores no NUL.
    return text.lstrip()[:MAX_TEXT].encode(errors="replace").decode().replace("\0", "")
