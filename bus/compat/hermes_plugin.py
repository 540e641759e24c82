"""Operations that only the Hermes plugin and kanban-context's functions use."""

import json
from dataclasses import dataclass
from typing import Any

from bus.admin import checks
from bus.base.agents import HERMES
from bus.base.operation import Who, operation
from bus.base.states import Status
from bus.base.text import one_line
from bus.base.version import __version__
from bus.board import threads
from bus.core import access, current, lookup, tasks, uptime
from bus.errors import NotFound
from bus.integrations import sessions
from bus.integrations.chat import gateways, routing
from bus.queue.outbox import Message
from bus.settings import Settings, kanban_context
from bus.store.models import OUTBOX, TASK, TaskRow
from bus.store.sql import arg
from bus.store.transaction import Tx
from bus.work import context, control, messages

_MAKE_PRIVATE = (
    OUTBOX.update().where(OUTBOX.c.task_id == arg("task")).values(private_to=arg("conversation"))
)


@dataclass(frozen=True, slots=True)
class PluginSetup:
    version: str
    problems: list[str]
    topics: dict[str, str]
    mentions: dict[str, str]
    maintenance_due: bool


@dataclass(frozen=True, slots=True)
class PluginNews:
    text: str
    marks: dict[str, int]  # as the session's last turn left them
    events: int
    since: float


@operation(writes=True, who=Who.LOCAL)
def crossbot_send(
    tx: Tx,
    to: str,
    subject: str,
    body: str,
    kanban_task_id: str = "",
    origin: dict[str, Any] | None = None,
) -> Message:
    """Send a message for kanban-context's `crossbot_send`.

    It follows up `kanban_task_id` if that is a task here. Any other id is noted on the card.
    """
    ref = kanban_task_id.strip()
    ours = ref if _is_bus_task(tx, ref) else None
    text = body if body.strip() else subject
    message = messages.send(tx, to, text, subject, task=ours, origin=origin)
    if ref and not ours:
        tx.update(TASK, tx.require(OUTBOX, message.id).task_id, note=f"For {one_line(ref, 200)}")
    return message


def _is_bus_task(tx: Tx, ref: str) -> bool:
    """Whether an id names a task here. A bare number is taken to be another system's id."""
    try:
        return bool(ref) and not lookup.is_message_id(ref) and bool(lookup.task(tx, ref))
    except NotFound:
        return False


@operation(writes=True, who=Who.LOCAL)
def plugin_setup(tx: Tx, variables: dict[str, str]) -> PluginSetup:
    """Check a Hermes profile's set-up, given its KANBAN_CONTEXT_ variables."""
    checks.writable(tx)
    values, faults = kanban_context.parse_all(variables)
    problems = [f"{fault} It is ignored." for fault in faults.values()]
    if tx.actor.name not in tx.settings.bots:
        problems.append(
            f"There is no bot {tx.actor.name!r} in {tx.home.config}, so nobody can write to this "
            "profile. `bus install hermes` adds it."
        )
    for variable, value in values.items():
        table, key, _ = kanban_context.VARIABLES[variable]
        if table == "maintenance" and value != getattr(tx.settings.maintenance, key):
            problems.append(
                f"{variable} differs from maintenance.{key}, which the daemon follows. "
                "`bus install hermes` carries it over."
            )
    settings = _with_variables(tx.settings, values)
    due = uptime.is_due(tx, settings.maintenance.interval)
    handles = routing.handles(tx) | settings.telegram.mentions
    return PluginSetup(__version__, problems, settings.telegram.topics, handles, due)


@operation(writes=True, who=Who.LOCAL)
def plugin_turn(
    tx: Tx,
    session: str,
    variables: dict[str, str],
    marks: dict[str, int],
    card: dict[str, str] | None = None,
) -> PluginNews:
    """Begin a Hermes turn: start the session's card, if it has one, and return its news.

    `marks` says how far the plugin has read Hermes's own boards, and is kept for the next turn.
    """
    tx.settings = _with_variables(tx.settings, kanban_context.parse_all(variables)[0])
    if known := tx.one(current.BY_THREAD, thread=session):
        _make_private_if_needed(tx, known)
    if card:
        # Only the first prompt sets the title, so that a person's rename is kept.
        prompt = card.get("title", "")
        task = threads.ensure(tx, session, title=prompt, board=None, source=HERMES.name)
        sessions.follow(tx, task, "prompted", prompt, card.get("branch"), assignee=tx.actor.name)
    key = context.news_key(tx, session)
    before = context.MARKS.get(tx, key, {})
    if marks != before:
        "".join(marks).encode()  # raises on invalid Unicode, which no reply could carry
        context.MARKS.put(tx, key, before | marks)
    # A worker's prompt has the news already.
    text = "" if tx.actor.run else context.news(tx, session)
    rules = tx.settings.context
    return PluginNews(text, before, rules.events, tx.now - rules.lookback)


@operation(who=Who.LOCAL)
def plugin_owed(tx: Tx) -> list[int]:
    """List the messages that the caller's session has sent and that have yet to end."""
    own = current.own_task_unchecked(tx)
    family = [own, *tasks.descendants(tx, own)] if own else []
    pending = (row for task in family for row in tx.all(lookup.PENDING_MESSAGES, task_id=task.id))
    return [row.id for row in pending if row.from_bot == tx.actor.name and not row.cause_id]


@operation(writes=True, who=Who.LOCAL)
def plugin_stop(tx: Tx) -> None:
    """Cancel all that the caller's session is waiting for, as a person has stopped it."""
    for id in reversed(plugin_owed(tx)):
        if (row := tx.require(OUTBOX, id)).status == Status.PENDING:
            if row.origin:  # the model is stopped too, so it cannot tell the chat
                gateways.answer_to(tx, row, json.loads(row.origin) | {"awaited": False})
            control.cancel(tx, id)


@operation(writes=True, who=Who.LOCAL)
def plugin_answer_to(tx: Tx, ids: list[int], origin: dict[str, Any]) -> list[int]:
    """Have the answers to the caller's messages posted in a chat, unless `origin` has `awaited`.

    Return the ids of those that were posted there before now.
    """
    own = [row for id in ids if (row := lookup.message(tx, id)).from_bot == tx.actor.name]
    return [row.id for row in own if gateways.answer_to(tx, row, origin)]


def _make_private_if_needed(tx: Tx, task: TaskRow) -> None:
    """Make a private chat's card private. Older plugins did not report that a chat was private."""
    private_to = access.conversation(tx)
    if private_to and not task.private_to and task.creator == tx.actor.name:
        for member in (task, *tasks.descendants(tx, task)):
            tx.update(TASK, member.id, private_to=private_to)
            tx.run(_MAKE_PRIVATE, task=member.id, conversation=private_to)


def _with_variables(settings: Settings, values: dict[str, Any]) -> Settings:
    """Apply a profile's variables to the settings, for its own sessions. The daemon lacks them."""
    for variable, value in values.items():
        table, key, _ = kanban_context.VARIABLES[variable]
        section = getattr(settings, table)
        merged = getattr(section, key) | value if isinstance(value, dict) else value
        settings = settings.model_copy(update={table: section.model_copy(update={key: merged})})
    return settings
