"""Queue alerts for the operator chat, and for the command and webhook in [alerts]."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Literal

from bus.admin import alerts, health
from bus.admin.health import Problem
from bus.base.operation import Who, operation
from bus.core import deliveries, lookup
from bus.core.caller import Caller
from bus.core.deliveries import Delivery
from bus.core.events import Emitted
from bus.errors import Refused
from bus.integrations import quotas, telegram
from bus.integrations.quotas import Quota
from bus.store.models import DELIVERY, TASK
from bus.store.transaction import Tx

State = Literal["firing", "resolved", "notice", "test"]
COMMAND, WEBHOOK = "alert-command", "alert-webhook"  # channels
MOST_LINES = 10
_ICONS = {"resolved": "✅", "test": "🔔"}
NOTICES = Quota("alerts", 20, "There are more alerts than can be sent. See: bus alerts")


@dataclass(frozen=True, slots=True)
class TestAlert:
    deliveries: list[Delivery]
    notice: str


def watch(caller: Caller, watched_for: float = float("inf")) -> None:
    """Look for problems, and announce those that have begun or ended. Mostly it only reads."""
    found = caller(health.problems)
    if caller(alerts.is_outdated, found, watched_for):
        caller(_announce, found, watched_for)


def notify(tx: Tx, event: Emitted) -> None:
    """Send an alert that stands alone, such as a brake's."""
    used = quotas.use(tx, NOTICES, "operator")
    if used < NOTICES.most:
        _send(tx, "notice", event.detail, task_id=event.task_id)
    elif used == NOTICES.most:
        _send(tx, "notice", NOTICES.notice)


@operation(writes=True, who=Who.PERSON)
def send_test_alert(tx: Tx) -> TestAlert:
    """Send a test alert to the operator chat and to [alerts]."""
    if not (ids := _send(tx, "test", "This is a test of Crossbus's alerts.")):
        raise Refused(
            "Alerts have nowhere to go. Set alerts.command, alerts.webhook or "
            "telegram.operator_chat, then run `bus reload`."
        )
    queued = [deliveries.view(tx.require(DELIVERY, id)) for id in ids]
    channels = ", ".join(one.channel for one in queued)
    return TestAlert(queued, f"A test alert is on its way, by {channels}.")


def _announce(tx: Tx, found: list[Problem], watched_for: float) -> None:
    """Send one alert for all that has begun, and one for all that has ended."""
    known = [*found, *(one.problem for one in alerts.firing(tx))]
    broken = {problem.alert_channel for problem in known if problem.alert_channel}
    news = alerts.update(tx, found, watched_for)
    for firing in (True, False):
        # News of a broken channel must avoid every broken one, or its own failure is more news.
        for avoid in (set(), broken) if broken else (broken,):
            batch = [
                one
                for one in news
                if one.firing == firing and bool(one.problem.alert_channel) == bool(avoid)
            ]
            lines = [*map(alerts.text_of, batch[:MOST_LINES])]
            if more := len(batch[MOST_LINES:]):
                lines.append(f"And {more:,} more. See: bus alerts")
            if batch:
                keys = [one.problem.key for one in batch]
                _send(tx, "firing" if firing else "resolved", "\n".join(lines), keys, avoid=avoid)


def _send(
    tx: Tx,
    state: State,
    text: str,
    problems: Collection[str] = (),
    *,
    task_id: int | None = None,
    avoid: Collection[str] = (),
) -> list[int]:
    """Queue an alert on each channel, and return the deliveries' ids."""
    ids, rules, task = [], tx.settings.alerts, tx.get(TASK, task_id)
    private_to, ref = (task.private_to, lookup.task_ref(task.id)) if task else (None, None)
    hidden = f"{ref}, which is private, raised an alert. See: bus status"
    if tx.settings.has_chats and set(avoid) <= {COMMAND, WEBHOOK}:
        from bus.integrations.chat import addresses, notify  # late, as most buses have no chats

        if place := addresses.operator_address(tx.settings):
            about = (text, task_id) if telegram.may_post(private_to, place.chat) else (hidden, None)
            ids.append(notify.post_alert(tx, place, *about, _ICONS.get(state)))
    payload = {"state": state, "text": hidden if private_to else text, "at": tx.now}
    payload |= {"task": ref, "problems": list(problems)}
    # A test has its own lane, so that it does not wait behind an alert that is being retried.
    lane = f"test {tx.now}" if state == "test" else "alerts"
    for channel, wanted in ((COMMAND, rules.command), (WEBHOOK, rules.webhook)):
        if wanted and channel not in avoid:
            kind = deliveries.ALERT
            ids.append(
                deliveries.enqueue(tx, channel=channel, lane=lane, kind=kind, payload=payload)
            )
    return ids
