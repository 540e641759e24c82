"""Converts Telegram's messages to the bus's `Incoming`."""

from collections.abc import Sequence
from hashlib import sha256
from typing import NamedTuple

from telegram import Chat, Message, User

from bus.base import file_names
from bus.integrations.chat.addresses import Address, Origin
from bus.integrations.chat.inbound import Incoming, Quote
from bus.integrations.chat.routing import Account, Person

# Any other message without text is a notice from Telegram, such as that someone has joined.
_UNSUPPORTED = (
    *("sticker", "story", "paid_media", "location", "venue"),
    *("contact", "poll", "dice", "game", "checklist"),
)
# Each kind of file, and what to call one that has no name. An animation is also a document.
_FILES = {
    "animation": "animation.mp4",
    "document": "document",
    "photo": "photo.jpg",
    "audio": "audio.mp3",
    "voice": "voice.ogg",
    "video": "video.mp4",
    "video_note": "video.mp4",
}


class Attachment(NamedTuple):
    id: str
    name: str
    size: int
    unique_id: str  # the same for every bot


def person(user: User) -> Person:
    return Person(user.id, user.full_name, user.username)


def incoming(album: Sequence[Message], account: Account) -> Incoming | None:
    """Convert one message, or an album of several. Return None unless a person said something."""
    first = album[0]
    text = "\n".join(filter(None, map(_text, album)))
    has_content = text or attachments(album) or unsupported_kind(album)
    if not has_content or not first.from_user or first.from_user.is_bot:
        return None
    place = Address.of(first.chat_id, first.message_thread_id if first.is_topic_message else None)
    origin = Origin(place, first.id, account.bots[0])
    if first.chat.type == Chat.GROUP:
        # In a basic group each bot sees a different message id, so use who said what, and when.
        files = [file.unique_id for file in attachments([first])]
        digest = sha256(repr((text, files)).encode()).hexdigest()[:16]
        mark = f"{place.chat} {first.from_user.id} {first.date.timestamp():.0f} {digest}"
        origin = origin._replace(mark=mark)
    else:
        mark = f"{place.chat} {first.id}" + (f" {account.id}" if place.private else "")
    if first.edit_date:
        if not text:  # such as a live location that moves
            return None
        mark += f" {first.edit_date.timestamp():.0f}"
    return Incoming(mark, account, origin, person(first.from_user), text, _quote(first))


def attachments(album: Sequence[Message]) -> list[Attachment]:
    found = [*filter(None, map(_attachment, album))]
    names = file_names.distinct(one.name for one in found)
    return [one._replace(name=name) for one, name in zip(found, names, strict=True)]


def quoted_attachments(message: Message) -> list[Attachment]:
    """Return the file of the message replied to, as a voice note cannot mention a bot itself."""
    original = message.reply_to_message
    by_person = original and original.from_user and not original.from_user.is_bot
    return attachments([original]) if original and by_person else []


def _attachment(message: Message) -> Attachment | None:
    for kind, default in _FILES.items():
        if found := getattr(message, kind):
            file = found[-1] if kind == "photo" else found  # the largest of its sizes
            name = getattr(file, "file_name", None) or default
            return Attachment(file.file_id, name, file.file_size or 0, file.file_unique_id)
    return None


def unsupported_kind(album: Sequence[Message]) -> str | None:
    kinds = (kind for message in album for kind in _UNSUPPORTED if getattr(message, kind))
    return next(kinds, "").replace("_", " ") or None


def _text(message: Message) -> str:
    """Return the message's text, followed by the URLs of its links."""
    entities = (*message.entities, *message.caption_entities)
    links = [entity.url for entity in entities if entity.url]
    return "\n".join([message.text or message.caption or "", *links])


def _quote(message: Message) -> Quote | None:
    original = message.reply_to_message
    # In a topic, Telegram marks every plain message as a reply to the topic's creation.
    if not original or not original.from_user or original.forum_topic_created:
        return None
    text = message.quote.text if message.quote else _text(original)
    return Quote(original.id, person(original.from_user), text)
