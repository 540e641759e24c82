"""Compact views for an agent's tools, limited to its project's board and its own messages."""

from collections.abc import Sequence
from dataclasses import dataclass

from bus.admin import status
from bus.base.operation import Steps, operation, procedure
from bus.base.states import Hold, Role, State
from bus.board import listing
from bus.board.card_views import Card
from bus.core import access, lookup
from bus.core.caller import Caller
from bus.core.checkouts import Changes
from bus.core.lookup import Ref
from bus.errors import NotFound
from bus.queue import outbox
from bus.queue.outbox import Message
from bus.search import documents, finding
from bus.store.models import TASK, TaskRow
from bus.store.transaction import Tx


@dataclass(frozen=True, slots=True)
class Glimpse:
    id: str
    title: str
    state: State
    waits_for: Hold | None
    assignee: str | None
    note: str | None
    changes: Changes | None
    merge: str | None  # how its merge stands
    unmerged_children: list[str]


@dataclass(frozen=True, slots=True)
class ColumnGlimpse:
    name: str
    role: Role | None
    count: int
    tasks: list[Glimpse]


@dataclass(frozen=True, slots=True)
class OwnBoard:
    name: str | None
    own_card: str | None
    columns: list[ColumnGlimpse]
    unmerged: list[str]  # the work on cards that are in Done, or removed


@dataclass(frozen=True, slots=True)
class Load:
    name: str
    paused: bool
    running: int
    queued: int


@dataclass(frozen=True, slots=True)
class Holdup:
    task: str
    reason: str
    remedy: str | None


@dataclass(frozen=True, slots=True)
class OwnStatus:
    you: str
    own_card: str | None
    healthy: bool
    dispatching: bool
    bots: list[Load]
    stuck: list[Holdup]


@operation()
def own_board(tx: Tx, limit: int = 20) -> OwnBoard:
    """Show the board of the caller's project. A bot's token sees only the cards assigned to it."""
    has_a_project = access.is_unconfined(tx) and not tx.actor.teammate
    view = listing.board(tx, None if has_a_project else listing.EVERY_BOARD, limit=limit)
    columns = [
        ColumnGlimpse(column.name, column.role, column.count, [*map(_summarize, column.tasks)])
        for column in view.columns
        if column.count or column.role or has_a_project
    ]
    hidden = [f"{work.task} {work.summary}" for work in view.unmerged]
    return OwnBoard(view.name, _own_ref(tx), columns, hidden)


@operation()
def own_status(tx: Tx) -> OwnStatus:
    """Show whether the bus is healthy, how busy each bot is, and the caller's stuck cards."""
    report = status.status(tx)
    return OwnStatus(
        you=tx.actor.name,
        own_card=_own_ref(tx),
        healthy=report.healthy,
        dispatching=bool(report.dispatchers),
        bots=[Load(bot.name, bot.paused, len(bot.running), bot.queued) for bot in report.bots],
        stuck=[
            Holdup(item.task, item.reason, item.remedy)
            for item in report.stuck
            if _is_visible(tx, tx.require(TASK, int(item.task.removeprefix("t"))))
        ],
    )


@operation()
def own_message(tx: Tx, id: Ref) -> Message:
    """Show a message that the caller sent or received."""
    message = lookup.message(tx, id)
    if tx.actor.name not in (message.from_bot, message.to_bot):
        raise NotFound(f"Message {message.id} is neither from nor to {tx.actor.name}.")
    return outbox.view(message)


@operation()
def own_messages(tx: Tx, ids: Sequence[Ref]) -> list[int]:
    """Return the messages' numbers, if the caller sent or received each."""
    return [own_message(tx, id).id for id in ids]


@operation()
def own_card(tx: Tx, id: Ref) -> str:
    """Return a card's id if it is on the caller's board, or the caller has a part in it."""
    task = lookup.task(tx, id)
    if not _is_visible(tx, task):
        raise NotFound(f"{lookup.task_ref(task.id)} is on another project's board.")
    return lookup.task_ref(task.id)


@procedure(team=True)
def own_search(caller: Caller, query: str, limit: int = 10) -> Steps[list[finding.Hit]]:
    """Search the caller's own messages, and what it may read on its project's board."""

    def whose(tx: Tx) -> set[str]:
        board = listing.resolve_board(tx, None) if access.is_unconfined(tx) else None
        return {tx.actor.name, *([documents.board_as_owner(board.id)] if board else [])}

    return (yield from finding.among(caller, query, limit, whose))


def _is_visible(tx: Tx, task: TaskRow) -> bool:
    if not access.may_read_task(tx, task):
        return access.may_see(tx, task)
    if tx.actor.teammate:  # who stands in no project
        return True
    own = listing.resolve_board(tx, None)
    return tx.actor.name in (task.creator, task.assignee) or bool(own and own.id == task.board_id)


def _own_ref(tx: Tx) -> str | None:
    task = lookup.own_task(tx)
    return lookup.task_ref(task.id) if task else None


def _summarize(card: Card) -> Glimpse:
    return Glimpse(
        id=card.id,
        title=card.title,
        state=card.state,
        waits_for=card.waits_for,
        assignee=card.assignee or card.handle,
        note=card.note,
        changes=card.changes,
        merge=card.merge.summary if card.merge else None,
        unmerged_children=[child.id for child in card.children if child.is_unmerged],
    )
