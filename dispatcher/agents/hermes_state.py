"""Reads a turn from Hermes's own record of its sessions, which tells more than its output does."""

import re
import sqlite3
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path

SESSION = """
    SELECT id, input_tokens + cache_read_tokens + cache_write_tokens, output_tokens,
           coalesce(actual_cost_usd, estimated_cost_usd, 0.0)
    FROM sessions WHERE id = :session OR (:session IS NULL AND source = :source)
    ORDER BY started_at LIMIT 1
"""
MESSAGES = """
    SELECT role, coalesce(content, ''), tool_name, finish_reason
    FROM messages WHERE session_id = ? AND timestamp >= ? AND active ORDER BY id
"""
BLOCKED = re.compile(r'(?<!\\)"error": "BLOCKED')


@dataclass(frozen=True)
class State:
    session: str
    input_tokens: int
    output_tokens: int
    cost_usd: float
    answer: str
    denied_tools: list[str]


def find(root: Path, session: str | None, source: str, since: float) -> State | None:
    """Search every profile, since Hermes itself may have chosen which one to use."""
    for path in (root / "state.db", *root.glob("profiles/*/state.db")):
        uri = f"{path.absolute().as_uri()}?mode=ro"
        with suppress(sqlite3.Error), closing(sqlite3.connect(uri, uri=True)) as db:
            if row := db.execute(SESSION, {"session": session, "source": source}).fetchone():
                found, read, written, cost = row
                messages = db.execute(MESSAGES, (found, since)).fetchall()
                return State(found, read, written, cost, _answer(messages), _denied(messages))
    return None


def _answer(messages: list[tuple[str, str, str, str]]) -> str:
    """The last thing that the model said, which is in pieces if it hit its output limit."""
    answer = unfinished = ""
    for role, text, _, finish in messages:
        if role == "tool":
            answer = unfinished = ""
        elif role == "assistant":
            answer = unfinished + text
            unfinished = answer if finish == "length" else ""
    return "" if answer == "(empty)" else answer


def _denied(messages: list[tuple[str, str, str, str]]) -> list[str]:
    return sorted({tool for _, text, tool, _ in messages if tool and BLOCKED.search(text)})
