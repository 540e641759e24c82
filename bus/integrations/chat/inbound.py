"""Turn a person's chat message into a task, a follow-up, or the answer to a decision."""

import json
import re
from collections.abc import Collection, Sequence
from typing import NamedTuple

from bus.base import status_text
from bus.base.permissions import Answer
from bus.base.states import Status
from bus.board import questions
from bus.core import access, lookup
from bus.core.attachments import File
from bus.errors import Invalid, NotFound
from bus.integrations.chat import addresses, outbound, routing
from bus.integrations.chat.addresses import Origin, origin_of
from bus.integrations.chat.outbound import Posted
from bus.integrations.chat.routing import Account, Person
from bus.queue import outbox
from bus.staged import gates
from bus.store.models import DECISION, OUTBOX, TASK, MessageRow
from bus.store.rows import only
from bus.store.sql import arg
from bus.store.transaction import Tx
from bus.work import steering

_COMMAND = re.compile(r"/([a-z][\w-]*)(?:@(\w+))?(?:\s+(.*))?", re.I | re.S | re.A)
_NEED_FEEDBACK = (gates.SEND_BACK, questions.REQUEST_CHANGES)
_RECENTLY_SENT = (
    only(OUTBOX.select(), "id", "task_id", "from_bot", "to_bot", "status", "origin")
    .where(OUTBOX.c.from_bot == arg("sender"))
    .order_by(OUTBOX.c.id.desc())
    .limit(100)
)


class Quote(NamedTuple):
    """The message that another replies to."""

    message: int
    author: Person
    text: str
    selected: str = ""  # the part of it that the person picked


class Incoming(NamedTuple):
    mark: str  # the same for every bot that sees it
    account: Account
    origin: Origin
    person: Person
    text: str  # the person's own words, in which mentions and commands count
    quote: Quote | None = None
    body: str = ""  # all that they sent, as Markdown
    continues: int | None = None  # its first part, if that has been passed on without it
    anonymous: bool = False  # it was sent in the name of a group or a channel


class Intent(NamedTuple):
    bots: list[str]
    about: Posted
    command: str | None = None
    argument: str = ""


def interpret(tx: Tx, incoming: Incoming, commands: Collection[str]) -> Intent | None:
    """Work out what a message asks for. Return None if this account should ignore it."""
    account, place, quote = incoming.account, incoming.origin.place, incoming.quote
    quoted = routing.account_with_id(tx, quote.author.id) if quote else None
    command = _COMMAND.fullmatch(incoming.text.strip())
    # Whatever its privacy mode, a bot sees the commands that name it and the replies to it.
    if command and command[2]:
        if command[2].lower() != account.username.lower():
            return None
    elif quoted and quoted.id != account.id and (quoted.receives or not account.receives):
        return None
    elif quoted and quoted.id != account.id and quoted.has_gateway and command:
        return None  # that gateway hands it over, if it is one of ours
    about = Posted()
    if quote and quoted and (quoted.id == account.id or not incoming.origin.mark):
        about = outbound.posted(tx, quoted.id, place.chat, quote.message)
    if command and (name := command[1].lower().replace("-", "_")) in commands:
        return Intent([], about, name, (command[3] or "").strip())
    if about.decision and quoted and (quoted.receives or not account.receives):
        return Intent([], about)
    if not account.receives:  # its gateway answers all but what goes on with a task
        task = tx.get(TASK, about.task)
        if command or not (task and about.bot and about.bot == task.assignee):
            return None
        bots = routing.addressed(tx, place, incoming.text, about.bot)
        return Intent([about.bot], about) if about.bot in bots else None
    replied_to = (about.bot or quoted.bots[0]) if quoted else None
    bots = routing.addressees(tx, account, place, incoming.text, replied_to)
    if quoted and not quoted.receives and bots == [about.bot]:
        return None  # the program that polls that account takes replies to it
    return Intent(bots, about) if bots else None


def submit(
    tx: Tx,
    incoming: Incoming,
    intent: Intent,
    files: Sequence[File],
    quoted: Sequence[File] = (),
    lost: Sequence[str] = (),
) -> int | None:
    """Pass a message on. If it is for a task that is running, return its id for `report_told`.

    `quoted` has the files of the message that it replies to. `lost` names what no bot can be given.
    """
    missing = f"This did not arrive: {', '.join(lost)}." if lost else ""
    if not (incoming.body or files):
        raise Invalid(f"{missing} Send text or a file.".strip())
    if intent.about.decision and not intent.bots:
        if files or lost or not incoming.text:
            raise Invalid("An answer to a question can only be text.")
        answer = _decide_by_reply(tx, intent.about.decision, incoming)
        outbound.enqueue_reply(tx, incoming.origin, answer)
        return None
    about, told = intent.about, None
    if own := _own_request(tx, incoming, about):
        about = Posted(own.to_bot, own.task_id)
    task = tx.get(TASK, about.task)
    for bot in intent.bots:
        follows = None
        if task and not task.removed and bot == about.bot == task.assignee:
            follows = lookup.task_ref(task.id) if access.may_see(tx, task) else None
        theirs = () if follows and own else quoted
        paragraphs = [incoming.body or f"See {_names(files)}.", missing and f"[{missing}]"]
        if quote := incoming.quote:
            if theirs or (quote.text and not follows):
                said = filter(None, (quote.text, f"[Attached: {_names(theirs)}]" if theirs else ""))
                paragraphs.append("\n".join([f"[In reply to {quote.author.name}:]", *said]))
            if quote.selected:
                paragraphs.append(f"[Quoting {quote.author.name}:]\n{quote.selected}")
        body, ids = "\n\n".join(filter(None, paragraphs)), [file.id for file in (*files, *theirs)]
        draft = outbox.Draft(bot, body, task=follows, files=ids)
        sent = outbox.post(tx, draft, origin=incoming.origin.stored())
        if follows and task:
            steering.offer(tx, sent.id)
            told = sent.id if task.run_id or tx.require(OUTBOX, sent.id).joined else None
    if missing:
        outbound.enqueue_reply(tx, incoming.origin, f"{missing} The rest was passed on.")
    return told


def report_told(tx: Tx, origin: Origin, id: int) -> None:
    """Tell the person whether their message joined the running turn, unless it has ended."""
    if (row := tx.require(OUTBOX, id)).status == Status.PENDING:
        text = status_text.told(lookup.task_ref(row.task_id), row.to_bot, row.joined)
        outbound.enqueue_reply(tx, origin, text, task_id=row.task_id)


def press_button(tx: Tx, decision_id: int, stamp: int, index: int) -> str:
    """Answer a decision with the choice on a button, and return the text to show the person."""
    row = tx.get(DECISION, decision_id)
    choices = json.loads(row.choices) if row else []
    # The stamp tells this decision from one that had its number in another database.
    if not row or index >= len(choices) or int(row.created_at) != stamp:
        raise NotFound("That decision no longer exists.")
    if row.status == Status.PENDING and row.kind != "question" and choices[index] in _NEED_FEEDBACK:
        raise Invalid("Reply to the message with what should change.")
    return f"Decided: {questions.decide(tx, decision_id, choices[index]).answer}"


def last_asked(tx: Tx, incoming: Incoming, *statuses: Status) -> MessageRow | None:
    """Return the person's latest message here with one of the statuses, or the one quoted.

    What a gateway's bot delegated from here counts as theirs.
    """
    gateways = [bot for bot in tx.settings.bots if addresses.has_gateway(tx.settings, bot)]
    senders = (tx.actor.name, *gateways)
    sent = [row for sender in senders for row in tx.all(_RECENTLY_SENT, sender=sender)]
    asked = [
        (row, origin)
        for row in sorted(sent, key=lambda row: -row.id)
        if (origin := origin_of(row)) and origin.place == incoming.origin.place
        if not origin.place.private or (origin.heard_by or row.from_bot) == incoming.origin.heard_by
    ]
    if incoming.quote:
        asked = [(row, origin) for row, origin in asked if origin.message == incoming.quote.message]
    return next((row for row, _ in asked if row.status in statuses), None)


def _own_request(tx: Tx, incoming: Incoming, about: Posted) -> MessageRow | None:
    """Return the person's earlier request that a message goes on with, if any."""
    if incoming.continues:
        first = Quote(incoming.continues, incoming.person, "")
        return last_asked(tx, incoming._replace(quote=first), *Status)
    # Until the answer comes, their own request may be all that there is to reply to.
    return last_asked(tx, incoming, Status.PENDING) if incoming.quote and not about.task else None


def _names(files: Sequence[File]) -> str:
    return ", ".join(file.name for file in files)


def _decide_by_reply(tx: Tx, decision_id: int, incoming: Incoming) -> str:
    """Answer a decision with a reply. Other words than a choice send a card back, or deny."""
    decision, text = questions.decision(tx, decision_id), incoming.text
    is_free = decision.kind == "question" or questions.is_feedback(text, decision.choices)
    if is_free and not questions.is_choice(text, decision):
        text = incoming.body
        if incoming.quote and incoming.quote.selected:
            text += f"\n\n[Quoting:]\n{incoming.quote.selected}"
    can_go_back = decision.kind == "gate" and gates.SEND_BACK in decision.choices
    if can_go_back and questions.is_feedback(text, decision.choices):
        decision = questions.decide(tx, decision_id, gates.SEND_BACK, text)
    elif decision.kind == "permission" and not questions.is_choice(text, decision):
        decision = questions.decide(tx, decision_id, Answer.DENY, text)
    else:
        decision = questions.decide(tx, decision_id, text)
    return "Decided." if decision.kind == "question" else f"Decided: {decision.answer}"
