"""The messages and files that the Python interface returns, and values as JSON."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, fields, is_dataclass
from functools import lru_cache
from operator import attrgetter
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypeAlias, cast

from pydantic import BaseModel, PydanticUserError, TypeAdapter, ValidationError
from pydantic_core import PydanticSerializationError, to_json

from bus.api.links import Link
from bus.base import file_names
from bus.base.states import Status
from bus.core import attachments
from bus.errors import BusError, Invalid, Unanswered
from bus.queue import outbox

if TYPE_CHECKING:
    from _typeshed import DataclassInstance
    from typing_extensions import TypeForm, TypeVar

    Answer = TypeVar("Answer", default=str)  # what `returns` names, or else text

NO_TYPE: Any = None  # mypy takes no union as a `TypeForm | None`

Body: TypeAlias = "str | Mapping[str, Any] | Sequence[Any] | BaseModel | DataclassInstance"


class File(attachments.File):
    """A file on the bus. Give it in `files=` to pass it on without a copy."""

    _link: Link

    @classmethod
    def of(cls, link: Link, stored: attachments.File) -> Self:
        file = cls(stored.id, stored.name, stored.media_type, stored.size)
        object.__setattr__(file, "_link", link)
        return file

    def chunks(self) -> Iterator[bytes]:
        return self._link.download(self)

    def read(self) -> bytes:
        return b"".join(self.chunks())

    def save(self, folder: str | os.PathLike[str] = ".", *, overwrite: bool = False) -> Path:
        """Write the file into a folder, and return its path. Refuses a name that is taken."""
        return file_names.save(Path(folder), [(self.name, self.chunks())], overwrite=overwrite)[0]


_FIELDS = attrgetter(*(field.name for field in fields(outbox.Message)))


@dataclass(slots=True)
class Message(outbox.Message):
    if TYPE_CHECKING:
        files: list[File] = cast(Any, ())  # type: ignore[assignment]
        response_files: list[File] = cast(Any, ())  # type: ignore[assignment]

    @classmethod
    def of(cls, link: Link, stored: outbox.Message) -> Self:
        message = cls(*_FIELDS(stored))
        if stored.files or stored.response_files:
            message.files = [File.of(link, file) for file in stored.files]
            message.response_files = [File.of(link, file) for file in stored.response_files]
        return message

    def answer(self, returns: "TypeForm[Answer]" = NO_TYPE) -> "Answer":
        """Return the answer, as text or as the type `returns`. Raise `Unanswered` if there is none."""
        if self.response is None:
            why = "It has not ended yet." if self.status is Status.PENDING else self.error
            raise Unanswered(f"Message {self.id} to {self.to_bot}: {self.status}. {why}")
        if returns is None or returns is str:
            return cast("Answer", self.response)
        what = f"The answer to message {self.id}"
        return cast("Answer", from_json(self.response, returns, what, Unanswered))


def is_structured(value: object) -> bool:
    is_instance = is_dataclass(value) and not isinstance(value, type)
    return is_instance or isinstance(value, Mapping | list | tuple | BaseModel)


def as_json(value: object, what: str) -> str:
    try:
        return to_json(dict(value) if isinstance(value, Mapping) else value).decode()
    except PydanticSerializationError as error:
        raise Invalid(f"The {what} cannot go as JSON. {error}.") from None


def from_json(text: str, kind: Any, what: str, error: type[BusError] = Invalid) -> Any:
    try:
        return _compiled(kind)[0].validate_json(text)
    except ValidationError as invalid:
        first = invalid.errors()[0]
        where = "".join(f"{part}: " for part in first["loc"])
        raise error(f"{what} does not fit. {where}{first['msg']}.") from invalid


def schema_of(kind: Any) -> dict[str, Any]:
    return _compiled(kind)[1]


def _compiled(kind: Any) -> tuple[TypeAdapter[Any], dict[str, Any]]:
    if is_structured(kind):
        raise Invalid(f"Give a type, such as {type(kind).__name__}, and not a value of it.")
    return _compile(kind)


@lru_cache(maxsize=256)  # compiling a type takes longer than a send
def _compile(kind: Any) -> tuple[TypeAdapter[Any], dict[str, Any]]:
    try:
        return (adapter := TypeAdapter(kind)), adapter.json_schema()
    except PydanticUserError as error:
        raise Invalid(f"{kind!r} is not a type that JSON can hold. {error.message}") from None
