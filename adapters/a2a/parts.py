"""Turn A2A parts into a bus message's text and files, and back. Both ways block on the database."""

import json
import mimetypes
from collections.abc import Iterable, Sequence
from pathlib import PurePath
from typing import Any, NamedTuple

from a2a.types import Part
from google.protobuf.json_format import MessageToDict, ParseDict

from bus.base import json_text
from bus.core import attachments, file_store
from bus.core.attachments import File
from bus.core.caller import Caller
from bus.errors import Invalid

TEXT, JSON = "text/plain", "application/json"
LARGEST_INTEGER = 2**53  # a data part's numbers are doubles
DEEPEST = 24  # protobuf reads 100 nested messages, and a level of JSON takes up to three


class Content(NamedTuple):
    text: str
    files: list[str]  # the ids of uploads


def read(caller: Caller, parts: Sequence[Part]) -> Content:
    """Return the parts' text, and store their files as the caller's."""
    text, raw = text_of(parts), [part for part in parts if part.HasField("raw")]
    attachments.check(caller.store.settings.limits, [(_name(one), len(one.raw)) for one in raw])
    return Content(text, [file_store.store(caller, _name(one), [one.raw]).id for one in raw])


def text_of(parts: Sequence[Part]) -> str:
    """Join all but the files. Data alone is plain JSON, and a URL is only named, never fetched."""
    others = [part for part in parts if not part.HasField("raw")]
    return "\n\n".join(filter(None, (_text(part, alone=len(others) == 1) for part in others)))


def write(caller: Caller, text: str, files: Iterable[File] = ()) -> list[Part]:
    """Return a part for the text, unless it is empty beside files, and one for each file."""
    raw = [of_file(caller, file) for file in files]
    return raw if raw and not text.strip() else [of_text(text), *raw]


def of_text(text: str) -> Part:
    """Return a data part for a JSON object or array that one can hold exactly, else a text part."""
    if text.lstrip().startswith(("{", "[")):
        try:
            if _fits(value := json_text.parse(text), DEEPEST):
                return ParseDict({"data": value, "mediaType": JSON}, Part())
        except ValueError:
            pass
    return Part(text=text)


def of_file(caller: Caller, file: File) -> Part:
    raw = b"".join(file_store.read(caller, file))
    return Part(raw=raw, filename=file.name, media_type=file.media_type)


def _text(part: Part, *, alone: bool) -> str:
    match part.WhichOneof("content"):
        case "text":
            return part.text
        case "url":
            return f"{part.filename}: {part.url}" if part.filename else part.url
        case "data":
            try:
                value = _with_integers(MessageToDict(part.data))
                data = json.dumps(value, ensure_ascii=False, sort_keys=True)
            except ValueError as error:
                raise Invalid(f"A data part is not JSON: {error}") from None
            return data if alone else f"```json\n{data}\n```"
    raise Invalid("A part has none of text, raw, url and data.")


def _with_integers(value: Any) -> Any:
    """Write 2.0 as 2. A data part does not tell them apart, and a program may insist on the 2."""
    if isinstance(value, dict):
        return {key: _with_integers(one) for key, one in value.items()}
    if isinstance(value, list):
        return [*map(_with_integers, value)]
    is_whole = isinstance(value, float) and value.is_integer() and abs(value) <= LARGEST_INTEGER
    return int(value) if is_whole else value


def _name(part: Part) -> str:
    """Name a file so that its suffix gives its type, as that is where the bus takes it from."""
    name, kind = part.filename or "file", part.media_type.partition(";")[0].strip().lower()
    if PurePath(name).suffix or (part.filename and kind in (TEXT, "application/octet-stream")):
        return name
    return name + (mimetypes.guess_extension(kind) or "")


def _fits(value: Any, depth: int) -> bool:
    if isinstance(value, dict | list):
        inner = [*value, *value.values()] if isinstance(value, dict) else value
        return depth > 0 and all(_fits(one, depth - 1) for one in inner)
    if isinstance(value, str):
        value.encode()  # raises ValueError for half of a surrogate pair
    return not isinstance(value, int) or abs(value) <= LARGEST_INTEGER
