"""What each program's hooks say, and how they are answered."""

import json
from typing import Any, NamedTuple

from bus.errors import Invalid

_SESSION = {"SessionStart": "opened", "SessionEnd": "ended"}
_TURN = {
    "UserPromptSubmit": "prompted",
    "PermissionRequest": "waiting",
    "PostToolUse": "resumed",  # no hook tells that permission was given, but then the tool runs
    "Stop": "idle",
}
# The hooks to install, and what each means. None: its notification's type decides.
EVENTS: dict[str, dict[str, str | None]] = {
    "claude": {
        **_SESSION,
        **_TURN,
        "PostToolUseFailure": "resumed",
        "StopFailure": "failed",
        "Notification": None,
    },
    "codex": {**_SESSION, **_TURN, "Interrupt": "idle"},
    "gemini": {
        **_SESSION,
        "BeforeAgent": "prompted",
        "Notification": None,
        "AfterTool": "resumed",
        "AfterAgent": "idle",
    },
    "copilot": {
        "sessionStart": "opened",
        "userPromptSubmitted": "prompted",
        "notification": None,  # its permissionRequest also fires when nobody is asked
        "postToolUse": "resumed",
        "postToolUseFailure": "resumed",
        "agentStop": "idle",
        "errorOccurred": "failed",
        "sessionEnd": "ended",
    },
}
_NOTIFICATIONS = {
    "permission_prompt": "waiting",
    "elicitation_dialog": "waiting",
    "ToolPermission": "waiting",
}
# Copilot does not name its events, so each is known by the first of these fields that it has.
_TELLTALES = {
    "notification_type": "notification",
    "toolName": "postToolUse",
    "stopReason": "agentStop",
    "source": "sessionStart",
    "prompt": "userPromptSubmitted",
    "reason": "sessionEnd",
    "error": "errorOccurred",
}
_LAST_WORDS = ("last_assistant_message", "prompt_response", "error")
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
    if host not in EVENTS:
        raise Invalid(f"HOST is one of {', '.join(EVENTS)}.")
    session = _text(payload, "parentAgentId", "session_id", "sessionId").strip()
    if not session:
        raise Invalid("The input is not a hook's: it names no session.")
    name = _text(payload, "hook_event_name")
    if host == "copilot":
        name = next((name for field, name in _TELLTALES.items() if field in payload), "")
    event = EVENTS[host].get(name) or _NOTIFICATIONS.get(_text(payload, "notification_type"))
    if event == "opened" and payload.get("source") == "compact":
        event = "compacted"
    if not event or not _concerns_the_session(event, payload):
        return None
    folder, transcript = _text(payload, "cwd") or ".", _text(payload, "transcript_path")
    return Heard(name, event, session, folder, _gist(event, payload), transcript)


def injection(host: str, heard: Heard, text: str) -> str:
    """The output that adds `text` to the model's request."""
    added = {"additionalContext": text}
    wrapped = {"hookSpecificOutput": {"hookEventName": heard.name, **added}}
    return json.dumps(added if host == "copilot" else wrapped)


def _concerns_the_session(event: str, payload: dict[str, Any]) -> bool:
    if _text(payload, "agent_id", "parentAgentId"):  # a subagent's turns are not its session's
        return event in ("waiting", "resumed")
    # Copilot calls a model's error recoverable even when it gives up after it.
    return not payload.get("recoverable") or payload.get("errorContext") == "model_call"


def _gist(event: str, payload: dict[str, Any]) -> str:
    if event == "prompted":
        return _text(payload, "prompt")
    if event == "waiting":  # never the command itself, which may hold a secret
        tool = _text(payload, "tool_name")
        return f"Asks in its terminal whether to use {tool}." if tool else "Asks in its terminal."
    return _text(payload, *_LAST_WORDS) or _text(payload.get("error"), "message")


def _text(payload: Any, *fields: str) -> str:
    values = map(payload.get, fields) if isinstance(payload, dict) else ()
    text = next((value for value in values if isinstance(value, str)), "")
    # JavaScript can cut a character in half, and PostgreSQL stores no NUL.
    return text.lstrip()[:LONGEST_TEXT].encode(errors="replace").decode().replace("\0", "")
