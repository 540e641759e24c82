"""Map Telegram chats to conversations, so that private tasks stay in their own chat."""

from collections.abc import Mapping
from typing import Any

from bus.base.actor import SYSTEM, conversation_name
from bus.core.access import Chat
from bus.errors import Invalid


def chat_of(origin: Mapping[str, Any], sender: str) -> Chat:
    """Return the chat that a message's origin names. Private chats have positive ids."""
    id = origin.get("chat")
    if type(id) is not int or type(origin.get("topic") or 0) is not int:
        raise Invalid('An origin is a Telegram chat, such as {"chat": -100123, "topic": 7}.')
    private_to = conversation_name("telegram", id, origin.get("heard_by") or sender)
    # A schedule's work is shared, wherever it is posted.
    is_private = id > 0 and sender != SYSTEM.name
    return Chat(conversation_name("telegram", id), private_to if is_private else None)


def may_post(private_to: str | None, chat: int) -> bool:
    """Whether a task that is private to `private_to`, or shared, may be posted in a chat."""
    return Chat(conversation_name("telegram", chat)).may_hear(private_to)
