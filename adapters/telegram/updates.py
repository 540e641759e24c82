"""Converts Telegram's messages to the bus's `Incoming`."""

import re
import time
from collections.abc import Iterable, Sequence
from hashlib import sha256

from telegram import Chat, Message, User

from adapters.telegram import fields
from adapters.telegram.fields import Attachment, Content
from adapters.telegram.formatting import Json
from adapters.telegram.rendering import MAX_MESSAGE_LENGTH
from bus.base import file_names
from bus.integrations.chat.addresses import Address, Origin
from bus.integrations.chat.inbound import Incoming, Quote
from bus.integrations.chat.routing import RECEIVED_TTL, Account, Person

# Telegram's apps split a long text at a break in the second half of what fits, mostly near its end.
LIKELY_SPLIT = 3500
PASTE_GAP = 30  # seconds between the parts of a paste, at most
FORWARD_GAP = 2  # and between a forward and the comment or forward before it
_COMMAND = re.compile(r"/[a-z_]+(@\w+)?( \w+)?", re.IGNORECASE)
_FENCES = re.compile(r"\n```\0```.*\n")  # where a split has cut a code block in two


def person(user: User) -> Person:
    return Person(user.id, user.full_name, user.username)


def place(message: Message) -> Address:
    topic = message.message_thread_id if message.is_topic_message else None
    return Address.of(message.chat_id, topic)


def sender(message: Message) -> tuple[Address, User | None]:
    """Return who sent a message, and where. The parts of one message have the same."""
    return place(message), message.from_user


def incoming(parts: Sequence[Message], account: Account, handled: int = 0) -> Incoming | None:
    """Convert a message that came in one or more parts. Return None unless a person said something.

    The first `handled` parts have been passed on already, and only show whom the rest is for.
    """
    first, new = parts[0], parts[handled:]
    user, contents = first.from_user, [_content(part) for part in parts]
    if not user or first.is_automatic_forward or (user.is_bot and not first.sender_chat):
        return None
    if not any(map(any, contents[handled:])):
        return None
    origin = Origin(place(first), new[0].id, account.bots[0], in_forum=bool(first.chat.is_forum))
    if first.chat.type == Chat.GROUP:
        origin = origin._replace(mark=mark(new[0], account))
    own = (one for part, one in zip(parts, contents, strict=True) if not _is_forward(part))
    return Incoming(
        mark(new[0], account),
        account,
        origin,
        person(user),
        "\n".join(filter(None, (one.words for one in own))),
        _quote(first.to_dict()),
        body=_body(new, contents[handled:]),
        continues=first.id if handled else None,
        anonymous=bool(first.sender_chat),
    )


def mark(message: Message, account: Account) -> str:
    """Return what identifies a message, to every bot that sees it."""
    chat = message.chat_id
    if message.chat.type == Chat.GROUP and message.from_user:
        # In a basic group each bot sees a different message id, so use who said what, and when.
        return f"{chat} {message.from_user.id} {message.date.timestamp():.0f} {_digest(message)}"
    return f"{chat} {message.id}" + (f" {account.id}" if chat > 0 else "")


def version(message: Message, account: Account) -> str:
    """Return a mark that an edit changes, and that a reaction, a vote or a move does not."""
    return f"{mark(message, account)} {_digest(message)}"


def may_be_edit(message: Message) -> bool:
    """Whether a changed `version` would mean an edit. An old message's first one is forgotten."""
    content, age = _content(message), time.time() - message.date.timestamp()
    return bool(content.words or content.files) and age < RECEIVED_TTL


def attachments(parts: Sequence[Message]) -> list[Attachment]:
    return _named_apart(file for part in parts for file in _content(part).files)


def quoted_attachments(message: Message) -> list[Attachment]:
    return _named_apart(fields.read(_original(message.to_dict())).files)


def lost(parts: Sequence[Message]) -> list[str]:
    """Name what a bot cannot be given, of a message and of the one that it replies to."""
    quoted = fields.read(_original(parts[0].to_dict())).lost
    own = (name for part in parts for name in _content(part).lost)
    return [*dict.fromkeys([*own, *(f"quoted {name}" for name in quoted)])]


def is_unfinished(message: Message) -> bool:
    """Whether more of it is likely to follow at once."""
    return bool(message.media_group_id or message.forward_origin or _length(message) > LIKELY_SPLIT)


def continues(previous: Message, message: Message) -> bool:
    """Whether a message is the next part of an album, of a split text, or of a run of forwards."""
    if sender(previous) != sender(message):
        return False
    if message.media_group_id and message.media_group_id == previous.media_group_id:
        return True
    gap = (message.date - previous.date).total_seconds()
    if message.forward_origin:  # the comment on a forward is sent first
        is_command = not previous.forward_origin and (previous.text or "").startswith("/")
        return gap <= FORWARD_GAP and any(_content(previous)) and not is_command
    if gap > PASTE_GAP or not _is_split(previous, message):
        return False
    replied_to = [_original(one.to_dict()).get("message_id") for one in (previous, message)]
    return replied_to[1] in (None, replied_to[0]) and not _COMMAND.fullmatch(message.text or "")


def _is_split(previous: Message, message: Message) -> bool:
    first, second = _length(previous), _length(message)
    overflows = first + second > MAX_MESSAGE_LENGTH - 100  # the break itself is trimmed
    is_typed = not (previous.forward_origin or message.forward_origin)
    return is_typed and second > 0 and first >= MAX_MESSAGE_LENGTH // 2 and overflows


def _body(parts: Sequence[Message], contents: Sequence[Content]) -> str:
    body, source = "", None
    for index, (part, content) in enumerate(zip(parts, contents, strict=True)):
        if not (content.text or content.files):
            continue
        author = fields.author(part.to_dict()) if _is_forward(part) else None
        heading = f"[Forwarded from {author}:]" if author and author != source else ""
        text, source = "\n".join(filter(None, (heading, content.text))), author
        if index and _is_split(previous := parts[index - 1], part):
            gap = "" if _length(previous) >= MAX_MESSAGE_LENGTH else "\n"  # if full, cut in a word
            body = _FENCES.sub("\0", f"{body}\0{text}").replace("\0", gap)
        else:
            body = "\n\n".join(filter(None, (body, text)))
    return body


def _content(message: Message) -> Content:
    return fields.read(message.to_dict())


def _digest(message: Message) -> str:
    content = _content(message)
    files = [file.unique_id for file in content.files]
    return sha256(repr((content.words, files)).encode()).hexdigest()[:16]


def _length(message: Message) -> int:
    return len((message.text or "").encode("utf-16-le", "replace")) // 2


def _is_forward(message: Message) -> bool:
    """Whether it holds someone else's words."""
    origin = message.forward_origin
    return bool(origin) and getattr(origin, "sender_user", None) != message.from_user


def _named_apart(files: Iterable[Attachment]) -> list[Attachment]:
    found = list(files)
    names = file_names.distinct(one.name for one in found)
    return [one._replace(name=name) for one, name in zip(found, names, strict=True)]


def _original(message: Json) -> Json:
    """Return the message that one replies to, in this chat or another. It is empty if none."""
    if external := message.get("external_reply"):  # its text comes only as the quote
        known = {key: value for key, value in external.items() if key != "link_preview_options"}
        return {"forward_origin": known.pop("origin")} | known | {"message_id": 0}
    original: Json = message.get("reply_to_message", {})
    # In a topic, Telegram marks every plain message as a reply to the topic's creation.
    return {} if "forum_topic_created" in original else original


def _quote(message: Json) -> Quote | None:
    if not (original := _original(message)):
        return None
    author = Person(original.get("from", {}).get("id", 0), fields.author(original))
    selected = _selected(message, original)
    return Quote(original["message_id"], author, fields.read(original).text, selected)


def _selected(message: Json, original: Json) -> str:
    """Return the part of the original that the person picked: a passage, a task or an option."""
    if quote := message.get("quote"):
        return fields.read(quote).text
    tasks = original.get("checklist", {}).get("tasks", ())
    options = original.get("poll", {}).get("options", ())
    items = {one.get("id") or one.get("persistent_id"): one for one in (*tasks, *options)}
    picked = message.get("reply_to_checklist_task_id") or message.get("reply_to_poll_option_id")
    return str(items[picked]["text"]) if picked and picked in items else ""
