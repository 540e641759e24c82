"""What one bus tells another in a message's metadata: its route, and its answer's schema."""

import json
from dataclasses import asdict
from typing import Any, NamedTuple

from a2a.types import Message
from google.protobuf.json_format import MessageToDict

from bus.base import json_text
from bus.errors import Invalid
from bus.queue.routes import Route
from bus.store import kv

KEY = "crossbus"
EXTENSION = "urn:crossbus:a2a:1"  # on the card of an agent that reads it


class Metadata(NamedTuple):
    route: Route | None = None
    schema: dict[str, Any] | None = None


def write(message: Message, route: Route, schema: str | None) -> None:
    # The schema stays text, as metadata would reorder its keys and round its numbers.
    message.metadata.update({KEY: asdict(route) | ({"schema": schema} if schema else {})})


def read(message: Message) -> Metadata:
    if KEY not in message.metadata:
        return Metadata()
    try:
        fields = MessageToDict(message.metadata)[KEY]
        route = kv.from_json(Route, json.dumps(fields))
        schema = json_text.parse(fields["schema"]) if "schema" in fields else None
        return Metadata(route, None if schema is None else {**schema})
    except (ValueError, TypeError):
        raise Invalid(f"metadata.{KEY} is not as a bus writes it.") from None
