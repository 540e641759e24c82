"""Keeping a bot quiet in a Telegram group when a message is for another."""

from collections.abc import Mapping
from typing import Any

from bus.base.mentions import addressees, mentioned, owner


def in_a_group(event: Any) -> bool:
    source = event.source
    return getattr(source.platform, "value", None) == "telegram" and source.chat_type != "dm"


def is_for_others(
    event: Any, bot: str, topics: Mapping[str, str], mentions: Mapping[str, str]
) -> bool:
    """Where the maps name nobody, Hermes's own rules decide."""
    message = event.raw_message  # since Hermes has taken the bot's own handle out of `event.text`
    text = getattr(message, "text", None) or getattr(message, "caption", None) or event.text or ""
    handles = dict(mentions)
    if hasattr(message, "get_bot"):
        handles = {bot: message.get_bot().username} | {
            other: handle for other, handle in handles.items() if other != bot
        }
    meant = addressees(
        text,
        handles,
        replied_to=_replied_to(message, handles),
        topic_owner=owner(topics, event.source.chat_id, event.source.thread_id),
    )
    return bool(meant) and bot not in meant


def _replied_to(message: Any, handles: Mapping[str, str]) -> str | None:
    earlier = getattr(message, "reply_to_message", None)
    # Every message in a topic counts as a reply to the one that opened it.
    if not earlier or earlier.forum_topic_created or not earlier.from_user:
        return None
    return next(iter(mentioned(f"@{earlier.from_user.username or ''}", handles)), None)
