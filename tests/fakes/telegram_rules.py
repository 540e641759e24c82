"""The Bot API's limits on what is sent, for the stand-in to enforce."""

import math
import re
import struct
import time
from itertools import combinations
from urllib.parse import urlsplit

STYLES = {"bold", "italic", "strikethrough", "code", "pre", "text_link", "blockquote"}
_MARKED = re.compile(r"(?<![\w/@])(?:(?P<bot_command>/\w+(?:@\w+)?)|(?P<mention>@\w+))", re.ASCII)
_MARKDOWN = re.compile(
    r"\\(?P<escaped>.)|^>"
    r"|(?P<ticks>```|`)(?P<code>(?:\\.|[^`\\])*)(?P=ticks)"
    r"|(?P<style>__|\|\||[*_~])(?P<styled>(?:\\.|[^\\])+?)(?P=style)"
    r"|\[(?P<label>(?:\\.|[^]\\])*)]\((?:\\.|[^)\\])*\)"
    r"|(?P<reserved>[][_*()~`>#+=|{}.!-])",
    re.DOTALL | re.MULTILINE,
)


class Refusal(Exception):
    def __init__(self, description, status=400, **parameters):
        super().__init__(description)
        self.status = status
        description = "Bad Request: " * (status == 400) + description
        self.answer = {"ok": False, "error_code": status, "description": description}
        self.answer |= {"parameters": parameters} if parameters else {}


def marked(text):
    """The entities that Telegram finds in what a person types: commands and mentions."""

    def units(part):
        return len(part.encode("utf-16-le")) // 2

    return [
        {"type": one.lastgroup, "offset": units(text[: one.start()]), "length": len(one[0])}
        for one in _MARKED.finditer(text)
    ]


def parse_markdown(text):
    """The plain text of MarkdownV2, without its styles. A reserved character must be escaped."""

    def plain(token):
        if token["reserved"]:
            raise Refusal(f"can't parse entities: Character '{token[0]}' is reserved")
        code = re.sub(r"\\(.)", r"\1", token["code"] or "")
        return token["escaped"] or code or parse_markdown(token["styled"] or token["label"] or "")

    return _MARKDOWN.sub(plain, text)


def check_text(text, entities):
    units = text.encode("utf-16-le")
    if not text.strip():
        raise Refusal("message text is empty")
    if len(units) > 4096 * 2:
        raise Refusal("message is too long")
    if len(entities) > 100:
        raise Refusal("can't parse entities")
    ranges = [(one["offset"], one["offset"] + one["length"], one["type"]) for one in entities]
    for (start, end, style), entity in zip(ranges, entities, strict=True):
        if style not in STYLES or not 0 <= start < end <= len(units) // 2:
            raise Refusal("can't parse entities: entity is out of bounds")
        try:
            units[start * 2 : end * 2].decode("utf-16-le")
        except UnicodeDecodeError:
            raise Refusal("entity begins or ends in the middle of a UTF-16 symbol") from None
        if style == "text_link" and "." not in (urlsplit(entity["url"]).hostname or ""):
            raise Refusal("wrong HTTP URL")
    for one, other in combinations(sorted(ranges), 2):
        if one[0] < other[0] < one[1] < other[1] or (
            one[2] == other[2] == "blockquote" and other[0] < one[1]
        ):
            raise Refusal("can't parse entities: they overlap")


def check_upload(content, caption):
    if not content:
        raise Refusal("file must be non-empty")
    if len(content) > 50 * 10**6:
        raise Refusal("Request Entity Too Large", 413)
    if len(caption.encode("utf-16-le")) > 1024 * 2:
        raise Refusal("message caption is too long")


def check_photo(content):
    """Return a photo's width and height. Only a PNG counts as a picture here."""
    if not content.startswith(b"\x89PNG") or len(content) > 10 * 10**6:
        raise Refusal("IMAGE_PROCESS_FAILED")
    width, height = struct.unpack(">II", content[16:24])
    if width + height > 10_000 or max(width, height) > 20 * min(width, height):
        raise Refusal("PHOTO_INVALID_DIMENSIONS")
    return {"width": width, "height": height}


def check_buttons(markup):
    for button in (button for row in markup["inline_keyboard"] for button in row):
        if not button["text"] or not 1 <= len(button["callback_data"].encode()) <= 64:
            raise Refusal("BUTTON_DATA_INVALID")
    return markup


def check_flood(earlier, is_group, gap):
    """`earlier` holds the times of this bot's messages in the chat."""
    free_at = earlier[-1] + gap if earlier else 0
    if is_group and len(earlier) >= 20:
        free_at = max(free_at, earlier[-20] + 60)
    if (wait := math.ceil(free_at - time.monotonic())) > 0:
        raise Refusal(f"Too Many Requests: retry after {wait}", 429, retry_after=wait)
