"""Say what the work that a chat waits for is doing, and record the messages that show it."""

from typing import NamedTuple

from bus.base.actor import SYSTEM
from bus.base.operation import reading
from bus.base.states import Hold, State, Status
from bus.base.text import one_line
from bus.board import diagnosis
from bus.core import lookup
from bus.errors import NotFound
from bus.integrations import telegram
from bus.integrations.chat import addresses, notify, outbound
from bus.integrations.chat.addresses import Origin
from bus.integrations.chat.outbound import Posted
from bus.integrations.chat.routing import Account
from bus.store import kv
from bus.store.models import OUTBOX, TASK
from bus.store.rows import only
from bus.store.sql import arg
from bus.store.transaction import Tx
from bus.work import control, logs

_FROM_CHATS = (
    only(OUTBOX.select(), "id", "task_id", "from_bot", "to_bot", "origin", "by_token", "created_at")
    .where(OUTBOX.c.status == Status.PENDING, OUTBOX.c.origin.is_not(None))
    .where(OUTBOX.c.joined.is_(None), OUTBOX.c.due_at <= arg("now"))
    .where(OUTBOX.c.from_bot != SYSTEM.name)  # nobody waits for a schedule
    .order_by(OUTBOX.c.id)
    .limit(500)
)
_STATE = only(TASK.select(), "state", "private_to").where(TASK.c.id == arg("id"))


class Request(NamedTuple):
    """A message whose answer a chat waits for."""

    id: int
    task: int
    bot: str
    origin: Origin
    is_running: bool
    by_token: bool
    stop: str  # the data of its Stop button


class Shown(NamedTuple):
    """A progress message that is in a chat."""

    account: int
    request: int
    post: Origin


# They outlive their tasks, as each must still be taken down.
_SHOWN = kv.Bucket("chat progress", Shown)


@reading
def survey(tx: Tx, account: Account) -> tuple[list[Request], list[Shown]]:
    """Return the requests that an account answers, a task's first in each chat, and its posts."""
    shown = [one for one in _SHOWN.all(tx).values() if one.account == account.id]
    requests: dict[object, Request] = {}
    for row in tx.all(_FROM_CHATS, now=tx.now):
        origin = addresses.origin_of(row)
        if not origin or notify.answering_bot(tx, row, origin) not in account.bots:
            continue
        task, chat = tx.one(_STATE, id=row.task_id), addresses.current_id(tx, origin.place.chat)
        if task and telegram.may_post(task.private_to, chat):
            if chat != origin.place.chat:  # a supergroup numbers its messages afresh
                origin = origin._replace(place=origin.place._replace(chat=chat), message=None)
            stop, running = f"stop {row.id} {int(row.created_at)}", task.state == State.RUNNING
            request = Request(row.id, row.task_id, row.to_bot, origin, running, row.by_token, stop)
            requests.setdefault((row.task_id, origin.place), request)
    return [*requests.values()], shown


@reading
def step(tx: Tx, request: Request) -> str:
    """Say what a request's task is doing, or waits for. Call it as a person in that chat."""
    task = tx.get(TASK, request.task)
    if not task or request.by_token:  # whoever has a token may not read a run
        return "Working"
    if task.hold == Hold.TIME:  # the diagnosis counts down, and each change is an edit
        return "It will be tried again"
    if reason := diagnosis.of_task(tx, task):
        return one_line(reason.text[:1].upper() + reason.text[1:], 300)
    return logs.step(tx, task) or "Working"


def record(tx: Tx, account: int, request: Request, post: Origin) -> None:
    """Record a new progress message, so that a reply to it goes to its task."""
    _put(tx, Shown(account, request.id, post))
    outbound.record_post(tx, account, post, Posted(request.bot, request.task))


def forget(tx: Tx, shown: Shown) -> None:
    _SHOWN.delete(tx, _key(shown))


def stop(tx: Tx, id: int, stamp: int, account: int, post: Origin) -> str:
    """Cancel the task of a Stop button, and return the text to show the person."""
    row = tx.get(OUTBOX, id)
    # The stamp tells this message from one that had its number in another database.
    if row and int(row.created_at) != stamp:
        raise NotFound("That task no longer exists.")
    _put(tx, Shown(account, id, post))  # so that it goes, even if a crash left it unrecorded
    if not row or row.status != Status.PENDING:
        return "It has already ended."
    control.cancel(tx, ref := lookup.task_ref(row.task_id))
    return f"Stopped {ref}."


def _put(tx: Tx, shown: Shown) -> None:
    _SHOWN.put(tx, _key(shown), shown)


def _key(shown: Shown) -> str:
    return f"{shown.account} {shown.post.place.chat} {shown.post.message}"
