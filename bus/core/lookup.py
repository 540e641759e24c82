"""Find the task, message or bot that an id or name refers to, if the caller may see it."""

import re
from contextlib import suppress
from typing import NamedTuple

from sqlalchemy import func, select

from bus import settings
from bus.base.actor import OPERATOR, Actor, bot_name
from bus.base.states import Status
from bus.core import access, current
from bus.errors import ConfigError, Invalid, NotFound, suggest
from bus.store.models import OUTBOX, RUN, TASK, THREAD, MessageRow, TaskRow
from bus.store.rows import select_as
from bus.store.sql import arg
from bus.store.transaction import Tx

Ref = int | str  # a message's number, a task's "t12", or the id of a mirrored thread
_NUMBERED = re.compile(r"(t?)([0-9]{1,18})", re.IGNORECASE)


class _SessionCard(NamedTuple):
    handle: str | None
    private_to: str | None


BY_HANDLE = THREAD.select().where(THREAD.c.handle == arg("handle"))
_SESSION = select_as(
    _SessionCard, current.BY_THREAD.with_only_columns(THREAD.c.handle, TASK.c.private_to)
)
_OF_TASK = OUTBOX.select().where(OUTBOX.c.task_id == arg("task_id"))
MESSAGES = _OF_TASK.order_by(OUTBOX.c.id)
NEWEST_MESSAGE = _OF_TASK.order_by(OUTBOX.c.id.desc()).limit(1)
# The start of a message as its card shows it.
EXCERPT_SIZE = 400
EXCERPT = func.substr(func.coalesce(*OUTBOX.c["response", "error", "body"]), 1, EXCERPT_SIZE)
# A filter on `status` would make PostgreSQL scan the index of all pending messages.
_PENDING_FROM = select(TASK.c.pending_from).where(TASK.c.id == arg("task_id")).scalar_subquery()
PENDING_MESSAGES = MESSAGES.where(
    OUTBOX.c.finished_at.is_(None), OUTBOX.c.id >= func.coalesce(_PENDING_FROM, 0)
)
NEXT_MESSAGE = PENDING_MESSAGES.limit(1)
PENDING_FOR = (
    OUTBOX.select()
    .where(OUTBOX.c.to_bot == arg("bot"), OUTBOX.c.status == Status.PENDING)
    .order_by(OUTBOX.c.id)
)
RUNS = RUN.select().where(RUN.c.task_id == arg("task_id")).order_by(RUN.c.id)


def task_ref(task_id: int) -> str:
    return f"t{task_id}"


def is_message_id(ref: Ref) -> bool:
    match = _NUMBERED.fullmatch(str(ref).strip())
    return bool(match and not match[1])


def number(ref: Ref) -> int:
    """Parse a message id. Stripped first, as `int` accepts fewer kinds of white space."""
    return int(str(ref).strip())


def task(tx: Tx, ref: Ref | None) -> TaskRow:
    """Return the task that `ref` names or, with None, the caller's own. Raises if there is none."""
    if ref is None:
        if own := own_task(tx):
            return own
        raise Invalid("Say which card, such as t12: you are not working on one.")
    text = str(ref).strip()
    match = _NUMBERED.fullmatch(text)
    if match and not match[1]:  # a number is a message's, unless only a thread has that id
        sent = tx.get(OUTBOX, int(match[2]))
        if sent or not tx.one(current.BY_THREAD, thread=text):
            return tx.require(TASK, _visible_message(tx, sent, text).task_id)
    found = tx.get(TASK, int(match[2])) if match and match[1] else None
    found = found or tx.one(current.BY_THREAD, thread=text)
    if not found or not access.may_see(tx, found):
        raise NotFound(f"There is no task or thread {text[:80]!r}.")
    return found


def message(tx: Tx, ref: Ref, *, pending: bool = False) -> MessageRow:
    """Return a message. A task id means its newest or, with `pending`, its oldest pending one."""
    if is_message_id(ref):
        return _visible_message(tx, tx.get(OUTBOX, number(ref)), ref)
    row = task(tx, ref)
    found = tx.one(NEXT_MESSAGE, task_id=row.id) if pending else None
    if not (found := found or tx.one(NEWEST_MESSAGE, task_id=row.id)):
        hint = " Name one of the tasks under it, which `bus show` lists." if row.fans_out else ""
        raise NotFound(f"{task_ref(row.id)} has no messages.{hint}")
    return _visible_message(tx, found, found.id)


def _visible_message(tx: Tx, found: MessageRow | None, ref: Ref) -> MessageRow:
    if not found or not access.may_read(tx, found):
        raise NotFound(f"There is no message {ref}.")
    return found


def bot(tx: Tx, text: str) -> str:
    """Resolve the name of a bot in bus.toml, an interactive session or the operator, or raise."""
    if text in tx.settings.bots:
        return text
    name = bot_name(text)
    if name in tx.settings.bots or name == OPERATOR or tx.value(BY_HANDLE, handle=name):
        return name
    if access.is_teammate(tx, name):
        raise NotFound(f"{name} is a person, with no inbox. All people read the {OPERATOR}'s.")
    with suppress(ConfigError):
        if name in settings.load(tx.home).bots:
            raise NotFound(f"The daemon does not know {name} yet. Run `bus reload`.")
    if not tx.settings.bots and not tx.home.config.exists():
        raise NotFound(f"There is no bot {name!r}. `bus init` writes {tx.home.config}, with two.")
    if not tx.settings.bots:
        raise NotFound(f"There is no bot {name!r}. Add [bots.{name}] to {tx.home.config}.")
    raise NotFound(f"There is no bot {name!r}. {suggest(name, tx.settings.bots)}")


def bot_or_caller(tx: Tx, name: str | None) -> str:
    """Return the named bot, or the caller if there is no name. A token may name only itself."""
    if name is None or bot_name(name) == tx.actor.name:
        return tx.actor.name
    if not access.is_unconfined(tx):
        raise NotFound(f"This token reaches only {tx.actor.name}'s messages.")
    return bot(tx, name)


def own_task(tx: Tx) -> TaskRow | None:
    found = current.own_task_unchecked(tx)
    return found if found and access.may_see(tx, found) else None


def named_actor(tx: Tx) -> Actor:
    """Return the actor with the name and conversation of its interactive session's card, if any."""
    actor = tx.actor
    if not actor.thread or not (found := tx.one(_SESSION, thread=actor.thread)):
        return actor
    private_to = actor.private_to and (found.private_to or actor.private_to)
    return actor._replace(name=found.handle or actor.name, private_to=private_to)
