"""The slash commands. Each is the operation that `bus` runs for the same word."""

from collections.abc import Callable
from dataclasses import asdict
from typing import NamedTuple

from bus import asking, board, lookup, report, status, steering
from bus.chats import announcing, audience, intake, letters
from bus.chats.intake import Incoming, Meaning
from bus.errors import Invalid
from bus.states import Status
from bus.store.transaction import Tx
from bus.text import one_line

SHOWN = 5  # cards in a column, or decisions
WIDTH = 60


class Command(NamedTuple):
    run: Callable[[Tx, Incoming, Meaning], None]
    takes: str = ""
    summary: str = ""  # one that has none is another's alias


def _status(tx: Tx, incoming: Incoming, meant: Meaning) -> None:
    found = asdict(status.status(tx, meant.argument or None))
    letters.say(tx, incoming.origin, report.render(found, width=WIDTH), style="pre")


def _board(tx: Tx, incoming: Incoming, meant: Meaning) -> None:
    lines = []
    for column in board.board(tx, meant.argument or None, limit=SHOWN).columns:
        lines.append(f"{column.name} ({column.count:,}{'+' * (not column.count_is_exact)})")
        for card in column.tasks:
            who = ", ".join(filter(None, [card.assignee, card.state]))
            lines.append(f"  {card.id} {one_line(card.title, WIDTH - 20)} ({who})")
    letters.say(tx, incoming.origin, "\n".join(lines))


def _decisions(tx: Tx, incoming: Incoming, meant: Meaning) -> None:
    if meant.argument:
        waiting = [asking.decision(tx, meant.argument)]
    else:
        waiting = asking.decisions(tx, limit=SHOWN + 1)
    waiting = [decision for decision in waiting if decision.status is Status.PENDING]
    for decision in waiting[-SHOWN:]:
        announcing.ask(tx, decision.id, incoming.origin)
    if len(waiting) > SHOWN:
        letters.say(tx, incoming.origin, "Those are the newest. /decisions t12 shows another.")
    elif not waiting:
        letters.say(tx, incoming.origin, "Nothing waits for a decision.")


def _cancel(tx: Tx, incoming: Incoming, meant: Meaning) -> None:
    messages = steering.cancel(tx, _target(tx, incoming, meant, Status.PENDING))
    if not any(announcing.will_hear(tx, incoming.origin.place, one.id) for one in messages):
        letters.say(tx, incoming.origin, f"{messages[0].task} was cancelled.")


def _retry(tx: Tx, incoming: Incoming, meant: Meaning) -> None:
    ended = Status.FAILED, Status.CANCELLED, Status.ABANDONED
    message = steering.retry(tx, _target(tx, incoming, meant, *ended))
    letters.say(tx, incoming.origin, f"{message.task} is queued again for {message.to_bot}.")


def _target(tx: Tx, incoming: Incoming, meant: Meaning, *statuses: Status) -> lookup.Ref:
    if meant.argument or meant.about.task:
        return meant.argument or lookup.task_ref(meant.about.task or 0)
    if message := intake.last_asked(tx, incoming, *statuses):
        return int(message.id)
    raise Invalid(f"You have nothing here to {meant.command}. Name a task: /{meant.command} t12")


def _help(tx: Tx, incoming: Incoming, _: Meaning) -> None:
    handles = audience.handles(tx)
    bots = [
        f"@{handles[name]}: {name}. {one_line(bot.description, 200)}".strip()
        for name, bot in tx.settings.bots.items()
        if name in handles
    ]
    commands = [
        f"/{name} {command.takes}".strip() + f": {command.summary}"
        for name, command in COMMANDS.items()
        if command.summary
    ]
    paragraphs = [
        "Mention a bot to ask it something, and reply to its answer to go on.",
        "\n".join(bots),
        "\n".join(commands),
        f"This chat is {incoming.origin.place}, and you are {incoming.person.id}.",
    ]
    letters.say(tx, incoming.origin, "\n\n".join(paragraphs))


COMMANDS = {
    "status": Command(_status, "[BOT]", "Health, queues and what is stuck"),
    "board": Command(_board, "[BOARD]", "The cards in each column"),
    "decisions": Command(_decisions, "[TASK]", "What waits for a person"),
    "cancel": Command(_cancel, "[TASK]", "Stop a task, or what you last asked here"),
    "retry": Command(_retry, "[TASK]", "Run a task again, or what last failed here"),
    "help": Command(_help, "", "The bots, the commands and this chat's id"),
    "kanban_status": Command(_status),
    "start": Command(_help),
}
