"""Decides whether a message in a Telegram group is for another bot, so that this one ignores it."""

from collections.abc import Mapping
from typing import Any

from bus.base.mentions import addressees, mentioned, owner


def in_a_group(event: Any) -> bool:
    source = event.source
    return getattr(source.platform, "value", None) == "telegram" and source.chat_type != "dm"


def is_for_others(
    event: Any, bot: str, topics: Mapping[str, str], mentions: Mapping[str, str]
) -> bool:
    """Whether the message is addressed only to other bots. If to nobody, Hermes's rules decide."""
    message = event.raw_message  # Hermes strips the bot's own handle from `event.text`
    text = getattr(message, "text", None) or getattr(message, "caption", None) or event.text or ""
    handles = dict(mentions)
    if hasattr(message, "get_bot"):
        handles.pop(bot, None)
        handles = {bot: message.get_bot().username} | handles
    replied_to = _replied_to(message, handles)
    topic_owner = owner(topics, event.source.chat_id, event.source.thread_id)
    recipients = addressees(text, handles, replied_to=replied_to, topic_owner=topic_owner)
    return bool(recipients) and bot not in recipients


def _replied_to(message: Any, handles: Mapping[str, str]) -> str | None:
    earlier = getattr(message, "reply_to_message", None)
    # Every message in a topic counts as a reply to the one that opened it.
    if not earlier or earlier.forum_topic_created or not earlier.from_user:
        return None
    return next(iter(mentioned(f"@{earlier.from_user.username or ''}", handles)), None)
