"""Queue the chat notifications for an event."""

from typing import Any

from sqlalchemy import func, select

from bus.base.states import EventKind, Kind, Role
from bus.core import boards, checkouts, deliveries, lookup, merges, unmerged
from bus.core.events import Emitted
from bus.integrations import quotas, telegram
from bus.integrations.chat import addresses, outbound, unmerged_work
from bus.integrations.chat.addresses import Address, Origin, bots_with_tokens, origin_of
from bus.integrations.quotas import Quota
from bus.queue import completion
from bus.staged import offers
from bus.store.models import DECISION, OUTBOX, RUN, TASK, DecisionRow, MessageRow
from bus.store.sql import arg
from bus.store.transaction import Tx

NEW_CARDS = Quota("cards", 3, "More new cards wait at a gate. /decisions shows them.")
TRAFFIC = Quota("traffic", 120, "The bots write faster than a chat can show. See: bus tail")
NEWS = Quota("news", 60, "More is happening than a chat can show. /status sums it up.")

_LAST_FROM_A_CHAT = (
    OUTBOX.select()
    .where(OUTBOX.c.task_id == arg("task_id"), OUTBOX.c.origin.is_not(None))
    .order_by(OUTBOX.c.id.desc())
    .limit(1)
)
_ANY_RUN = select(RUN.c.id).where(RUN.c.task_id == arg("task_id")).limit(1)
_ANSWERS = select(func.count(DECISION.c.answer)).where(DECISION.c.task_id == arg("task_id"))


def announce(tx: Tx, event: Emitted) -> None:
    by_bot = tx.actor.name in tx.settings.bots
    match event.kind:
        case EventKind.CREATED | EventKind.SENT if event.message_id and by_bot:
            message = tx.require(OUTBOX, event.message_id)
            if place := _mirror_address(tx, message):
                _enqueue(tx, "request", place, TRAFFIC, message.from_bot, **_ids(message))
        case EventKind.ANSWERED | EventKind.FAILED | EventKind.CANCELLED | EventKind.ABANDONED if (
            event.message_id
        ):
            _notify_ended(tx, event.kind, tx.require(OUTBOX, event.message_id))
        case EventKind.BLOCKED | EventKind.GATED if event.decision_id:
            _notify_decision(tx, tx.require(DECISION, event.decision_id), event.origin)
        case EventKind.DECIDED | EventKind.WITHDRAWN if event.decision_id:
            outbound.remove_buttons(tx, event.decision_id, event.task_id)
        case EventKind.CHANGED if event.task_id:
            unmerged_work.report_merge(tx, event.task_id)


def post_alert(tx: Tx, place: Address, text: str, task_id: int | None, icon: str | None) -> int:
    """Queue an alert, which no quota of the chat's holds back, and return its delivery's id."""
    speaker = bots_with_tokens(tx.settings)[0]
    details = {"text": text, "icon": icon, "stand_in": _stand_in(tx, speaker)}
    return outbound.enqueue(
        tx, deliveries.ALERT, Origin(place), speaker, task_id=task_id, message_id=None, **details
    )


def ask(tx: Tx, decision_id: int, to: Origin, *, gateway: str | None = None) -> None:
    """Post a decision in a chat, if possible through a bot that can receive the answer."""
    decision = tx.require(DECISION, decision_id)
    asker = None if to.place.private and to.heard_by else decision.asker
    candidates = bots_with_tokens(tx.settings, asker, to.heard_by, gateway)
    gateways = [bot for bot in candidates if addresses.has_gateway(tx.settings, bot)]
    polled = [bot for bot in candidates if addresses.receives(tx.settings, bot)]
    # The gateway that the person spoke to serves them, where another token might not.
    spoken_to = [bot for bot in gateways if bot == (to.heard_by or gateway)]
    speaker = [*spoken_to, *polled, *gateways, *candidates][0]
    stand_in = _stand_in(tx, speaker, to.heard_by, gateway, decision.asker)
    if offers.stamp_of(decision):
        rows = unmerged.on_card(tx, tx.require(TASK, decision.task_id))
        unmerged_work.tell_later(tx, rows, to, speaker)
    details: dict[str, Any] = {"decision": decision.id, "stand_in": stand_in}
    outbound.enqueue(tx, "decision", to, speaker, task_id=decision.task_id, **details)


def post_answer(tx: Tx, message: MessageRow, to: Origin) -> None:
    speaker = answering_bot(tx, message, to)
    stand_in = None if to.heard_by else _stand_in(tx, speaker, message.from_bot)
    details = _ids(message) | unmerged_work.offer(tx, message.task_id, to, speaker)
    outbound.enqueue(tx, "answer", to, speaker, stand_in=stand_in, **details)


def is_origin(tx: Tx, place: Address, message_id: int) -> bool:
    """Whether a message came from this chat and topic, so that its outcome is posted there."""
    origin = addresses.answer_goes_to(tx.get(OUTBOX, message_id))
    return bool(origin and origin.place == place)


def _notify_ended(tx: Tx, how: str, message: MessageRow) -> None:
    """Post a message's outcome to its origin, the operator and the mirror, at most once in each."""
    if (first := tx.get(OUTBOX, message.joined)) and first.finished_at == message.finished_at:
        return  # it was posted with the message whose turn it joined
    notified = set()
    for one in (message, *completion.joined_to(tx, message)):
        origin = addresses.answer_goes_to(one)
        if origin and origin.place not in notified and _may_post(tx, origin.place, one.task_id):
            post_answer(tx, one, origin)
            notified.add(origin.place)
    operator = addresses.operator_address(tx.settings)
    if operator and operator not in notified and (news := _operator_news(tx, how, message)):
        if _may_post(tx, operator, message.task_id):
            _enqueue(tx, news, operator, NEWS, message.to_bot, **_ids(message))
        notified.add(operator)
    if (mirror := _mirror_address(tx, message)) and mirror not in notified:
        _enqueue(tx, "response", mirror, TRAFFIC, message.to_bot, **_ids(message))


def _notify_decision(tx: Tx, decision: DecisionRow, asked_in: dict[str, Any] | None) -> None:
    """Post a decision in its asker's chat, where its conversation began, or to the operator."""
    if decision.put_to:
        return
    message = tx.get(OUTBOX, decision.message_id)
    first = tx.get(OUTBOX, message.conversation_id or message.id) if message else None
    asking = first if origin_of(first) else tx.one(_LAST_FROM_A_CHAT, task_id=decision.task_id)
    origin, operator = origin_of(asking), addresses.operator_address(tx.settings)
    gateway = asking.from_bot if asking else None
    if asked_in:
        origin = Origin(Address.of(asked_in["chat"], asked_in.get("topic")))
        gateway = decision.asker
    if not (origin and _may_post(tx, origin.place, decision.task_id)):
        origin = addresses.private_origin(tx.require(TASK, decision.task_id).private_to)
    if origin and addresses.is_allowed(tx, origin.place.chat):
        ask(tx, decision.id, origin, gateway=gateway)
    elif operator and not _may_post(tx, operator, decision.task_id):
        ref = lookup.task_ref(decision.task_id)
        text = f"{ref}, which is private, waits for a person. See: bus status"
        _enqueue(tx, deliveries.ALERT, operator, NEWS, None, text=text)
    elif operator:
        untouched = decision.kind == "gate" and not any(
            tx.value(work, task_id=decision.task_id) for work in (_ANY_RUN, _ANSWERS)
        )
        if not untouched or _use_quota(tx, NEW_CARDS, operator):
            ask(tx, decision.id, Origin(operator))


def answering_bot(tx: Tx, message: MessageRow, origin: Origin) -> str:
    """Choose the bot that posts an answer: a private chat's own, or in a group the one asked."""
    wanted = [origin.heard_by, message.from_bot]
    wanted.insert(len(wanted) if origin.place.private else 0, message.to_bot)
    return bots_with_tokens(tx.settings, *wanted)[0]


def _stand_in(tx: Tx, speaker: str, *wanted: str | None) -> str | None:
    """Choose a bot with another token, to post if `speaker` is not allowed in the chat."""
    same = addresses.bots_sharing_token(tx.settings, speaker)
    return next((bot for bot in bots_with_tokens(tx.settings, *wanted) if bot not in same), None)


def _mirror_address(tx: Tx, message: MessageRow) -> Address | None:
    """Return the chat that mirrors this message, if it is between two bots."""
    rules, bots = tx.settings.telegram, tx.settings.bots
    if not rules.mirror or message.from_bot not in bots or message.to_bot not in bots:
        return None
    owned = (Address.parse(place) for place, bot in rules.topics.items() if bot == message.to_bot)
    topic, operator = next(owned, None), addresses.operator_address(tx.settings)
    place = (topic or operator) if rules.mirror == "topics" else (operator or topic)
    return place if place and telegram.may_post(message.private_to, place.chat) else None


def _may_post(tx: Tx, place: Address, task_id: int | None) -> bool:
    task = tx.get(TASK, task_id)
    return not task or telegram.may_post(task.private_to, place.chat)


def _operator_news(tx: Tx, how: str, message: MessageRow) -> str | None:
    """Return the kind of post that the operator gets for a message's outcome, if any."""
    task = tx.require(TASK, message.task_id)
    if task.staged and not task.stage:
        return None  # the gate that it now waits at says what happened
    if how in (EventKind.FAILED, EventKind.ABANDONED):
        return "failure"
    if (work := checkouts.of(tx, task)) and work.base_task_id and message.owed_to:
        return None  # its lead merges it, or else the lead's own post offers it
    if merges.under_way(tx, task):
        return None
    # A session reaches Needs review after every turn, which is not news.
    dispatched = how == EventKind.ANSWERED and not task.staged and task.kind != Kind.THREAD
    return "review" if dispatched and boards.role_of(tx, task) == Role.REVIEW else None


def _enqueue(
    tx: Tx, kind: str, place: Address, quota: Quota, author: str | None, **details: Any
) -> None:
    if _use_quota(tx, quota, place):
        speaker = bots_with_tokens(tx.settings, author)[0]
        stand_in = _stand_in(tx, speaker)
        if kind in ("review", "failure"):
            details |= unmerged_work.offer(tx, details["task_id"], Origin(place), speaker)
        outbound.enqueue(tx, kind, Origin(place), speaker, stand_in=stand_in, **details)


def _use_quota(tx: Tx, quota: Quota, place: Address) -> bool:
    """Count a post and return whether it is allowed. Post a notice at the first that is not."""
    used = quotas.use(tx, quota, place)
    if used == quota.most:
        speaker = bots_with_tokens(tx.settings)[0]
        stand_in = _stand_in(tx, speaker)
        outbound.enqueue(tx, "notice", Origin(place), speaker, text=quota.notice, stand_in=stand_in)
    return used < quota.most


def _ids(message: MessageRow) -> dict[str, Any]:
    return {"task_id": message.task_id, "message_id": message.id}
