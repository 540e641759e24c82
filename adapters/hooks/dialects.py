"""Reads a hook's input and writes its output, in the dialect that the program's descriptor gives."""

import json
from typing import Any, NamedTuple

from bus.base.agents import HOOKS
from bus.errors import Invalid

LONGEST_TEXT = 8000


class Heard(NamedTuple):
    name: str  # the program's own word for the event
    event: str
    session: str
    folder: str
    text: str
    transcript: str


def hear(host: str, payload: Any) -> Heard | None:
    """None for an event that means nothing to a card."""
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
    return Heard(name, event, session, folder, _gist(event, payload, hooks.answer), transcript)


def injection(host: str, heard: Heard, text: str) -> str:
    """The output that adds `text` to the model's request."""
    added = {"additionalContext": text}
    wrapped = {"hookSpecificOutput": {"hookEventName": heard.name, **added}}
    return json.dumps(wrapped if HOOKS[host].wraps_output else added)


def _concerns_the_session(event: str, payload: dict[str, Any]) -> bool:
    if _text(payload, "agent_id", "parentAgentId"):  # a subagent's turns are not its session's
        return event in ("waiting", "resumed")
    # Copilot calls a model's error recoverable even when it gives up after it.
    return not payload.get("recoverable") or payload.get("errorContext") == "model_call"


def _gist(event: str, payload: dict[str, Any], answer_field: str) -> str:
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
    return text.lstrip()[:LONGEST_TEXT].encode(errors="replace").decode().replace("\0", "")
