"""Decide which bots answer a message in a group chat. Standard library only, for plugins."""

import re
from collections.abc import Mapping

# Not an e-mail address or part of a link, though a command's "/status@handle" counts.
_MENTION = re.compile(r"(?:^/\w+|(?<![\w/@]))@(\w+)", re.ASCII)


def handle(text: str) -> str:
    """Normalise a handle for comparison."""
    return text.strip().removeprefix("@").lower()


def mentioned(text: str, handles: Mapping[str, str]) -> list[str]:
    """Return the bots whose whole handle is in the text, each once, in the order written.

    `handles` maps each bot to its handle. If bots share one, the first wins.
    """
    owners = {handle(name): bot for bot, name in reversed(list(handles.items()))}
    written = (name.lower() for name in _MENTION.findall(text))
    return list(dict.fromkeys(owners[name] for name in written if name in owners))


def owner(topics: Mapping[str, str], chat: int | str, topic: int | str | None = None) -> str | None:
    """Return a topic's owner. `topics` is keyed by "CHAT:TOPIC", or by "CHAT" as a fallback."""
    return topics.get(f"{chat}:{topic or 1}") or topics.get(str(chat))  # General is topic 1


def addressees(
    text: str,
    handles: Mapping[str, str],
    *,
    replied_to: str | None = None,
    topic_owner: str | None = None,
) -> list[str]:
    """Return the bots mentioned, or else the bot replied to, or else the topic's owner."""
    fallback = replied_to or topic_owner
    return mentioned(text, handles) or ([fallback] if fallback else [])
