"""Turn the arguments of Python's calls into those of the bus's operations."""

import os
import time
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime, timedelta
from typing import Any, TypedDict

from pydantic import TypeAdapter, ValidationError

from bus.api import values
from bus.api.links import Link
from bus.base import uploads
from bus.base.times import parse_duration, parse_time
from bus.core import attachments
from bus.core.lookup import Ref
from bus.errors import Invalid
from bus.queue.outbox import Draft, Message
from bus.work import files as file_operations

Duration = float | str | timedelta
Id = Ref | Message
Attachment = str | os.PathLike[str] | attachments.File | tuple[str, bytes]
Attachments = Iterable[Attachment]

_DRAFT = TypeAdapter(Draft)


class Options(TypedDict, total=False):
    subject: str
    key: str | None
    task: Ref | None
    board: str | None
    priority: int
    at: float | str | datetime | timedelta | None
    after: Sequence[Id] | Id
    reply: bool
    fresh: bool
    base: str | None
    files: Attachments
    schema: dict[str, Any] | None


def draft(link: Link, fields: Mapping[str, Any]) -> Draft:
    """Validate a message, and then upload its files."""
    files = None
    if len(fields) != 2 or not isinstance(fields.get("body"), str):
        fields = _plain(dict(fields))
        files = fields.pop("files", None)
    try:
        valid = _DRAFT.validate_python(fields)
    except ValidationError as error:
        problem = error.errors()[0]
        raise Invalid(f"{'.'.join(map(str, problem['loc'][:1]))}: {problem['msg']}.") from None
    if files:
        valid.files = upload(link, files)
    return valid


def _plain(fields: dict[str, Any]) -> dict[str, Any]:
    if values.is_structured(body := fields.get("body")):
        fields["body"] = values.as_json(body, "message")
    if isinstance(at := fields.get("at"), datetime | timedelta):
        fields["at"] = parse_time(at, time.time())
    if after := fields.get("after"):
        each = after if isinstance(after, list | tuple) else [after]
        fields["after"] = [one.task if isinstance(one, Message) else one for one in each]
    if (returns := fields.pop("returns", None)) not in (None, str):
        if fields.get("schema") is not None:
            raise Invalid("Give either returns or schema, as returns makes one.")
        fields["schema"] = values.schema_of(returns)
    return fields


def upload(link: Link, files: Attachments) -> list[str]:
    """Store those of the files that are not on the bus yet, and return every one's id."""
    if not files:
        return []
    if isinstance(files, str | os.PathLike | attachments.File):
        files = [files]
    if isinstance(files, Mapping):  # its keys would be read as paths
        raise Invalid("files is a list, and not a dict. Give a dict's items().")
    return uploads.attach(
        [*map(_source, files)],
        check=lambda sizes: link(file_operations.check_files, sizes),
        store=lambda name, stream: link.upload(name, stream).id,
    )


def _source(file: Attachment) -> uploads.Source:
    match file:
        case attachments.File():
            return file.id
        case str() | os.PathLike():
            return os.fspath(file)
        case (str(name), bytes(content)):
            return name, content
        case (str(name), content):
            raise Invalid(f"The content of {name} must be bytes, and not {type(content).__name__}.")
    raise Invalid(f"A file is a path, a File or (name, bytes), and not {type(file).__name__}.")


def seconds(duration: Duration | None) -> float | None:
    if isinstance(duration, timedelta):
        return duration.total_seconds()
    if duration is None or isinstance(duration, int | float):
        return duration
    return parse_duration(str(duration))


def ref(id: Id) -> Ref:
    return id.id if isinstance(id, Message) else id
