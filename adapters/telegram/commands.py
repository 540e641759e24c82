"""The slash commands. Each runs the same operation as the `bus` command of that name."""

from collections.abc import Callable
from dataclasses import asdict
from typing import NamedTuple, get_args

from bus.admin import needs, status
from bus.base import status_text
from bus.base.states import State, Status
from bus.base.text import one_line
from bus.board import listing, questions
from bus.board.card_views import Card
from bus.core import descriptions, lookup
from bus.core.decisions import DecisionKind
from bus.errors import Invalid
from bus.integrations.chat import inbound, notify, outbound, routing, unmerged_work
from bus.integrations.chat.inbound import Incoming, Intent
from bus.store.transaction import Tx
from bus.work import control

MAX_SHOWN = 5  # cards in a column, or decisions
WIDTH = 60
_UNDER_WAY = (State.QUEUED, State.RUNNING, State.WAITING)


class Command(NamedTuple):
    run: Callable[[Tx, Incoming, Intent], None]
    usage: str = ""
    summary: str = ""  # empty for an alias, which is not listed


def _status(tx: Tx, incoming: Incoming, intent: Intent) -> None:
    found = asdict(status.status(tx, intent.argument or None))
    outbound.enqueue_reply(tx, incoming.origin, status_text.render(found, width=WIDTH), style="pre")


def _board(tx: Tx, incoming: Incoming, intent: Intent) -> None:
    lines, view = [], listing.board(tx, intent.argument or None, limit=MAX_SHOWN)
    for column in view.columns:
        lines.append(f"{column.name} ({column.count:,}{'' if column.count_is_exact else '+'})")
        for card in column.tasks:
            under_way = [one for one in card.children if one.state in _UNDER_WAY][:MAX_SHOWN]
            lines += [f"  {_card_line(card)}", *(f"    {_card_line(one)}" for one in under_way)]
            for one in (one for one in (card, *card.children) if one.is_unmerged):
                lines.append(f"    {one.id}: {'. '.join(status_text.card_work(asdict(one)))}")
    lines += [f"{work.task} {work.summary}" for work in view.unmerged]
    outbound.enqueue_reply(tx, incoming.origin, "\n".join(lines))


def _card_line(card: Card) -> str:
    who = ", ".join(filter(None, [card.assignee, card.state]))
    return f"{card.id} {one_line(card.title, WIDTH - 20)} ({who})"


def _decisions(tx: Tx, incoming: Incoming, intent: Intent) -> None:
    """Post the oldest decisions, with their buttons, and then the rest of what needs a person."""
    if intent.argument:
        decision = questions.decision(tx, intent.argument)
        if decision.status is Status.PENDING:
            notify.ask(tx, decision.id, incoming.origin)
        else:
            outbound.enqueue_reply(tx, incoming.origin, "Nothing waits for a decision.")
        return
    asked = needs.needs_you(tx, MAX_SHOWN, get_args(DecisionKind)).items
    for need in asked:
        notify.ask(tx, need.decision or 0, incoming.origin)
    rest = needs.needs_you(tx, MAX_SHOWN * 2, known=[need.id for need in asked])
    lines = [status_text.describe_need(asdict(need)) for need in rest.items]
    if lines:
        lines.append(f"{status_text.count_needs(asdict(rest))}.")
        lines.append("/decisions t12 shows a decision. /done t12 and /retry t12 act on a task.")
    if lines or not asked:
        outbound.enqueue_reply(tx, incoming.origin, "\n".join(lines) or "Nothing needs you.")


def _cancel(tx: Tx, incoming: Incoming, intent: Intent) -> None:
    messages = control.cancel(tx, _target(tx, incoming, intent, Status.PENDING))
    if not any(notify.is_origin(tx, incoming.origin.place, one.id) for one in messages):
        outbound.enqueue_reply(tx, incoming.origin, f"{messages[0].task} was cancelled.")


def _retry(tx: Tx, incoming: Incoming, intent: Intent) -> None:
    ended = Status.FAILED, Status.CANCELLED, Status.ABANDONED
    message = control.retry(tx, _target(tx, incoming, intent, *ended))
    text = f"{message.task} is queued again for {message.to_bot}."
    outbound.enqueue_reply(tx, incoming.origin, text)


def _done(tx: Tx, incoming: Incoming, intent: Intent) -> None:
    unmerged_work.move_to_done(tx, _target(tx, incoming, intent), incoming.origin)


def _target(tx: Tx, incoming: Incoming, intent: Intent, *statuses: Status) -> lookup.Ref:
    if intent.argument or intent.about.task:
        return intent.argument or lookup.task_ref(intent.about.task or 0)
    if message := inbound.last_asked(tx, incoming, *statuses):
        return int(message.id)
    nothing = f"You have nothing here to {intent.command}. " if statuses else ""
    raise Invalid(f"{nothing}Name a task: /{intent.command} t12")


def _help(tx: Tx, incoming: Incoming, _: Intent) -> None:
    handles = routing.handles(tx)
    bots = [
        f"@{handles[name]}: {name}. {one_line(descriptions.of(tx, name), 200)}".strip()
        for name in tx.settings.bots
        if name in handles
    ]
    commands = [
        f"/{name} {command.usage}".strip() + f": {command.summary}"
        for name, command in COMMANDS.items()
        if command.summary
    ]
    paragraphs = [
        "Mention a bot to ask it something, and reply to its answer to go on.",
        "\n".join(bots),
        "\n".join(commands),
        f"This chat is {incoming.origin.place}, and you are {incoming.person.id}.",
    ]
    outbound.enqueue_reply(tx, incoming.origin, "\n\n".join(paragraphs))


COMMANDS = {
    "status": Command(_status, "[BOT]", "Health, queues and what is stuck"),
    "board": Command(_board, "[BOARD]", "The cards in each column"),
    "decisions": Command(_decisions, "[TASK]", "What needs you"),
    "cancel": Command(_cancel, "[TASK]", "Stop a task, or what you last asked here"),
    "retry": Command(_retry, "[TASK]", "Run a task again, or what last failed here"),
    "done": Command(_done, "[TASK]", "Move a card to Done, and merge, keep or discard its work"),
    "help": Command(_help, "", "The bots, the commands and this chat's id"),
    "kanban_status": Command(_status),
    "start": Command(_help),
}
