"""Read a turn from Hermes's session database, which has more detail than its output."""

import re
import sqlite3
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path

from bus.base.agents import HERMES
from dispatcher.agents.common import number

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

Message = tuple[str, str, str | None, str | None]


@dataclass(frozen=True)
class SessionRecord:
    session: str
    input_tokens: int
    output_tokens: int
    cost_usd: float
    opening: str  # how the answer starts; empty if there is none
    denied_tools: list[str]


def find(root: str, session: str | None, source: str, since: float) -> SessionRecord | None:
    """Find a session in any profile, since Hermes itself may have chosen which one to use."""
    for path in (Path(root, "state.db"), *Path(root).glob(f"{HERMES.profiles_folder}/*/state.db")):
        uri = f"{path.absolute().as_uri()}?mode=ro"
        with suppress(sqlite3.Error), closing(sqlite3.connect(uri, uri=True)) as db:
            if row := db.execute(SESSION, {"session": session, "source": source}).fetchone():
                found, (read, written, cost) = row[0], map(number, row[1:])
                messages = db.execute(MESSAGES, (found, since)).fetchall()
                opening, denied = _opening(messages), _denied(messages)
                return SessionRecord(found, read, written, cost, opening, denied)
    return None


def _opening(messages: list[Message]) -> str:
    """Return the model's last message, or its first piece if the output limit split it."""
    opening, unfinished = "", False
    for role, text, _, finish in messages:
        if role == "tool":
            opening, unfinished = "", False
        elif role == "assistant":
            opening = opening if unfinished and opening else text
            unfinished = finish == "length"
    return "" if opening == "(empty)" else opening


def _denied(messages: list[Message]) -> list[str]:
    return sorted({tool for _, text, tool, _ in messages if tool and BLOCKED.search(text)})
