"""Hold an answer to its message's JSON Schema. No check runs while a transaction is open."""

import json
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

from bus.base import schemas
from bus.errors import Invalid
from bus.store.models import MessageRow
from bus.store.transaction import Tx

Schema = Mapping[str, Any]


def admit(tx: Tx, schema: Schema) -> str:
    """Return a schema as it is stored, or raise Invalid with what is wrong with it."""
    text = schemas.to_text(schema)
    if fault := tx.outside(schemas.fault_in, text):
        raise Invalid(fault)
    return text


def schema_of(message: MessageRow) -> dict[str, Any] | None:
    return json.loads(message.answer_schema) if message.answer_schema else None


def fit(tx: Tx, message: MessageRow, answer: str) -> schemas.Fit:
    """Return the answer to store, and why it does not fit. Anything fits where there is no schema."""
    if not message.answer_schema:
        return schemas.Fit(answer, None)
    return tx.outside(schemas.fit, message.answer_schema, answer)


def prepare_to_admit(tx: Tx, many: Iterable[Schema]) -> None:
    """Check a batch's schemas together, so that its transaction starts over only once."""
    with suppress(Invalid):  # `admit` raises it again, for its own message
        tx.prepare(schemas.fault_in, [(schemas.to_text(schema),) for schema in many])


def prepare_to_fit(tx: Tx, answers: Iterable[tuple[MessageRow, str]]) -> None:
    """Check a batch's answers together, so that its transaction starts over only once."""
    typed = [(row.answer_schema, answer) for row, answer in answers if row.answer_schema]
    tx.prepare(schemas.fit, typed)
