"""What becomes of each field of the Bot API's `Message`. This reads messages as plain JSON."""

from collections.abc import Callable, Iterator
from enum import Enum, auto
from typing import Any, NamedTuple

from adapters.telegram import formatting
from adapters.telegram.formatting import Json, checkbox, name, place, with_entities


class Fate(Enum):
    CONTEXT = auto()  # it says who wrote what, where, or in reply to what, and is read for that
    DETAIL = auto()  # it changes nothing that a bot would do
    NOTICE = auto()  # the whole message is Telegram's own, and is ignored
    LOST = auto()  # a bot cannot read it, and the person is told


class Attachment(NamedTuple):
    id: str
    name: str
    size: int
    unique_id: str  # the same for every bot


class Content(NamedTuple):
    words: str  # what was typed, in which mentions and commands count
    text: str  # all that can be put into words, as Markdown
    files: list[Attachment]
    lost: list[str]


def _styled(field: str, entities: str) -> Callable[[Json], str]:
    return lambda owner: with_entities(owner.get(field, ""), owner.get(entities, ()))


def _poll(message: Json) -> str:
    poll = message["poll"]
    options = [f"- {one['text']} ({one['voter_count']} voted)" for one in poll["options"]]
    description = _styled("description", "description_entities")(poll)
    explanation = _styled("explanation", "explanation_entities")(poll)
    return "\n".join(
        filter(None, [f"[Poll: {poll['question']}]", description, *options, explanation])
    )


def _checklist(message: Json) -> str:
    checklist, text = message["checklist"], _styled("text", "text_entities")
    tasks = [f"- {checkbox(one.get('completion_date'))} {text(one)}" for one in checklist["tasks"]]
    return "\n".join([f"[Checklist: {checklist['title']}]", *tasks])


def _contact(message: Json) -> str:
    contact = message["contact"]
    return f"[Contact: {name(contact)}, {contact['phone_number']}]\n{contact.get('vcard', '')}"


def _preview(message: Json) -> str:
    """A person can delete a link from the text, and keep its preview."""
    url = message["link_preview_options"].get("url", "")
    return "" if url in message.get("text", "") else f"[Link: {url}]"


def _link_buttons(message: Json) -> str:
    buttons = (one for row in message["reply_markup"]["inline_keyboard"] for one in row)
    return "\n".join(f"[{one['text']}]({one['url']})" for one in buttons if "url" in one)


def _each(fate: Fate, fields: str) -> dict[str, Fate]:
    return dict.fromkeys(fields.split(), fate)


# A function gives the field's text. A string marks a file, and is its name if it has none.
FIELDS: dict[str, Callable[[Json], str] | str | Fate] = {
    "text": _styled("text", "entities"),
    "caption": _styled("caption", "caption_entities"),
    "rich_message": lambda message: formatting.rich(message["rich_message"]),
    "venue": lambda message: "[Place: {title}, {address}]".format_map(message["venue"]),
    "location": lambda message: place(message["location"]),
    "contact": _contact,
    "poll": _poll,
    "checklist": _checklist,
    "sticker": lambda message: f"[Sticker: {message['sticker']['emoji']}]",
    "dice": lambda message: "[Dice: {emoji} {value}]".format_map(message["dice"]),
    "link_preview_options": _preview,
    "reply_markup": _link_buttons,
    "animation": "animation.mp4",
    "document": "document",
    "photo": "photo.jpg",
    "live_photo": "photo.mp4",
    "audio": "audio.mp3",
    "voice": "voice.ogg",
    "video": "video.mp4",
    "video_note": "video.mp4",
    **_each(
        Fate.CONTEXT,
        """message_id date chat from sender_chat author_signature is_automatic_forward
        message_thread_id is_topic_message media_group_id entities caption_entities forward_origin
        reply_to_message external_reply quote reply_to_checklist_task_id reply_to_poll_option_id""",
    ),
    **_each(
        Fate.DETAIL,
        """edit_date via_bot sender_boost_count sender_tag effect_id has_protected_content
        has_media_spoiler show_caption_above_media is_from_offline is_paid_post paid_star_count
        business_connection_id sender_business_bot direct_messages_topic suggested_post_info
        guest_bot_caller_user guest_bot_caller_chat guest_query_id""",
    ),
    **_each(
        Fate.LOST,
        """story reply_to_story paid_media game invoice giveaway giveaway_winners passport_data
        web_app_data users_shared chat_shared""",
    ),
    **_each(
        Fate.NOTICE,
        """new_chat_members left_chat_member new_chat_title new_chat_photo delete_chat_photo
        group_chat_created supergroup_chat_created channel_chat_created chat_owner_changed
        chat_owner_left migrate_to_chat_id migrate_from_chat_id pinned_message boost_added
        chat_background_set message_auto_delete_timer_changed proximity_alert_triggered
        connected_website write_access_allowed managed_bot_created successful_payment
        refunded_payment gift unique_gift gift_upgrade_sent giveaway_created giveaway_completed
        paid_message_price_changed direct_message_price_changed checklist_tasks_done
        checklist_tasks_added poll_option_added poll_option_deleted forum_topic_created
        forum_topic_edited forum_topic_closed forum_topic_reopened general_forum_topic_hidden
        general_forum_topic_unhidden video_chat_scheduled video_chat_started video_chat_ended
        video_chat_participants_invited suggested_post_approved suggested_post_approval_failed
        suggested_post_declined suggested_post_paid suggested_post_refunded""",
    ),
}


def read(message: Json) -> Content:
    """Return what a message holds, apart from what it replies to."""
    present = {field: fate for field, fate in FIELDS.items() if _has(message, field)}
    if Fate.NOTICE in present.values():
        return Content("", "", [], [])
    files: dict[str, Attachment] = {}
    texts, lost = {}, [field for field in present if present[field] is Fate.LOST]
    for field, fate in present.items():
        try:
            if callable(fate):
                texts[field] = fate(message)
            for file in _files(message[field], field) if field in _HOLD_FILES else ():
                files.setdefault(file.unique_id, file)  # an animation is also a document
        except (LookupError, TypeError, AttributeError, ValueError):  # Telegram has reshaped it
            lost.append(field)
    # Beside content that we know, a new field is taken for a detail. A caption is no such content.
    if not (files or lost or any(text for field, text in texts.items() if field != "caption")):
        lost = [field for field in message if field not in FIELDS or field == "rich_message"]
        lost = [field for field in lost if not field.startswith("forward_")]  # older names
    words = message.get("text") or message.get("caption") or texts.get("rich_message", "")
    text = "\n".join(filter(None, texts.values())).strip("\n")
    return Content(words, text, [*files.values()], [field.replace("_", " ") for field in lost])


def author(message: Json) -> str:
    """Name who first wrote a message, which for a forward is not who sent it."""
    source = message.get("forward_origin") or message.get("origin") or message
    keys = ("sender_chat", "sender_user", "from", "chat")
    who = source.get("sender_user_name") or name(next(filter(None, map(source.get, keys)), {}))
    signature = source.get("author_signature")
    return f"{who} ({signature})" if signature else who or "someone"


def _has(message: Json, field: str) -> bool:
    return message.get(field, False) is not False  # the library adds each flag that is not set


_FILE_NAMES = {field: fate for field, fate in FIELDS.items() if isinstance(fate, str)}
_HOLD_FILES = {*_FILE_NAMES, "rich_message", "poll"}


def _files(node: Any, key: str) -> Iterator[Attachment]:
    """Find the files in a field, however deep they lie."""
    match node:
        case [*_, {"file_id": _} as largest]:  # a photo's sizes
            yield from _files(largest, key)
        case {"file_id": id, "file_unique_id": unique_id}:
            default = _FILE_NAMES.get("voice" if key == "voice_note" else key, key)
            size = node.get("file_size", 0)
            yield Attachment(id, node.get("file_name") or default, size, unique_id)
        case list():
            yield from (file for item in node for file in _files(item, key))
        case dict():
            yield from (file for inner, item in node.items() for file in _files(item, inner))
