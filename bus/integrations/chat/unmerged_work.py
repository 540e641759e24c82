"""Offer a card's unmerged work in a chat, with buttons, and post there how its merge goes."""

from typing import Any, Literal, NamedTuple

from bus.base.states import MergeState
from bus.base.text import one_line
from bus.board import cards, finishing
from bus.core import lookup, merges, unmerged
from bus.errors import HasUnmergedWork
from bus.integrations import telegram
from bus.integrations.chat import addresses, outbound
from bus.integrations.chat.addresses import Origin
from bus.store import kv
from bus.store.models import CHECKOUT, MERGE, TASK, MergeRow, TaskRow
from bus.store.transaction import Tx

Action = finishing.Choice | Literal["warn"]  # "warn" asks before a discard

MOST_OFFERED = 5


class Audience(NamedTuple):
    """The chats that were offered a task's work, each with the bot that posts there."""

    chats: list[tuple[Origin, str]]
    told: str = ""  # how its merge stood when they last heard


_AUDIENCE = kv.Bucket("chat merge audience", Audience)  # by task


def offer(tx: Tx, task_id: int, to: Origin, speaker: str) -> dict[str, Any]:
    """Return the details that add a card's unmerged work to a post, with a button for each."""
    task = tx.require(TASK, task_id)
    rows = unmerged.on_card(tx, task) if task.branch or task.delegates else []
    if not (rows := [row for row in rows if telegram.may_post(row.private_to, to.place.chat)]):
        return {}
    tell_later(tx, rows[:MOST_OFFERED], to, speaker)
    buttons = [
        _button(
            f"Merge {lookup.task_ref(row.id)} into {base}", "merge", row, unmerged.stamp(tx, [row])
        )
        for row in unmerged.undecided(tx, rows[:MOST_OFFERED])
        if (base := tx.require(CHECKOUT, row.id).base)
    ]
    return {"work": unmerged.describe(tx, rows, MOST_OFFERED), "buttons": buttons}


def move_to_done(tx: Tx, id: lookup.Ref, to: Origin) -> None:
    """Move a card to Done or, if it has unmerged work, ask what to do with that."""
    task = lookup.task(tx, id)
    try:
        card = cards.move(tx, "done", id, ask=True)
        text = card.notice or f"{card.id} is in {card.column}."
        outbound.enqueue_reply(tx, to, text, task_id=task.id)
    except HasUnmergedWork:
        asked = finishing.unmerged_work(tx, id)
        labels: dict[Action, str] = {"merge": "Merge", "keep": "Keep", "warn": "Discard…"}
        buttons = [_button(label, action, task, asked.stamp) for action, label in labels.items()]
        speaker = addresses.bots_with_tokens(tx.settings, to.heard_by)[0]
        outbound.enqueue(
            tx, "reply", to, speaker, task_id=task.id, text=asked.question, buttons=buttons
        )


def press_button(tx: Tx, action: Action, ref: str, stamp: str, to: Origin, speaker: str) -> str:
    """Act on the work that a button showed, and return the text to show the person."""
    task = lookup.task(tx, ref)
    rows = finishing.shown(tx, task, stamp)
    if action == "warn":
        text, buttons = finishing.warning(tx, rows), [_button("Discard it", "discard", task, stamp)]
        outbound.enqueue(tx, "reply", to, speaker, task_id=task.id, text=text, buttons=buttons)
        return "Nothing is discarded until you confirm it."
    if action == "merge":
        tell_later(tx, finishing.with_bases(tx, task, rows), to, speaker)
    notice = str(finishing.finish(tx, ref, action, stamp).notice)
    if action != "merge":
        outbound.enqueue(tx, "reply", to, speaker, task_id=task.id, text=notice)
    return notice


def report_merge(tx: Tx, task_id: int) -> None:
    """Tell the chats that were offered a task's work that its merge has ended, or is held up."""
    audience = _AUDIENCE.get(tx, task_id)
    if not audience or not (row := tx.get(MERGE, task_id)):
        return
    merge = merges.view(tx, row)
    text = f"{merge.task} {one_line(merge.summary, 1000)}"
    is_news = merge.ended or merge.state in (MergeState.WAITING, MergeState.SENT_BACK)
    if not is_news or _version(row) == audience.told:
        return
    _AUDIENCE.put(tx, task_id, audience._replace(told=_version(row)), task_id)
    operator = addresses.operator_address(tx.settings)
    for to, speaker in audience.chats:
        gets_the_alert = merge.state is MergeState.NEEDS_PERSON and to.place == operator
        if not gets_the_alert and addresses.is_allowed(tx, to.place.chat):
            outbound.enqueue(tx, "reply", to, speaker, task_id=task_id, text=text)


def tell_later(tx: Tx, rows: list[TaskRow], to: Origin, speaker: str) -> None:
    """Have a chat told how the tasks' merges go."""
    for task in (row for row in rows if telegram.may_post(row.private_to, to.place.chat)):
        earlier = _AUDIENCE.get(tx, task.id, Audience([]))
        chats = [one for one in earlier.chats if one[0].place != to.place] + [(to, speaker)]
        row = tx.get(MERGE, task.id)  # how it stands now is no news
        _AUDIENCE.put(tx, task.id, Audience(chats, _version(row) if row else ""), task.id)


def _version(merge: MergeRow) -> str:
    return f"{merge.asked_at} {merge.state} {merge.returns}"


def _button(label: str, action: Action, task: TaskRow, stamp: str) -> tuple[str, str]:
    return one_line(label, 60), f"{action} {lookup.task_ref(task.id)} {stamp}"
