"""Record when each problem begins and ends, once each, and list the alerts.

A change counts once it has lasted `alerts.after`. A problem that keeps coming back must stay away
longer each time. The state is in the database, so any daemon on any host carries on from it.
"""

from collections.abc import Iterator
from typing import NamedTuple

from bus.admin.health import Problem
from bus.admin.status_types import Alert
from bus.base.operation import Who, operation, reading
from bus.base.states import EventKind
from bus.base.times import format_duration
from bus.core import access, events, hosts, lookup
from bus.store import kv
from bus.store.models import ALERT
from bus.store.sql import limited
from bus.store.transaction import Tx

RELAPSE_WITHIN = 3600  # seconds after its recovery
LONGEST_PROBATION = 1800


class Watch(NamedTuple):
    problem: Problem
    firing: bool = False  # what the operator was last told
    told_at: float = 0
    changed_at: float | None = None  # since when that has been untrue
    relapses: int = 0


_WATCHES = kv.Bucket("problem", Watch)
_OUTAGE = kv.Bucket("outage", float)  # when the last one ended
_LATEST = limited(
    ALERT.select().where(access.task_in_scope(ALERT.c.task_id)).order_by(ALERT.c.id.desc())
)


@operation(who=Who.LOCAL)
def alerts(tx: Tx, limit: int = 50) -> list[Alert]:
    """List the alerts: those of problems that have not ended, then the others, newest first."""
    lasting = sorted(firing(tx), key=lambda watch: -watch.told_at)
    found = [Alert(one.told_at, None, one.problem.text, firing=True) for one in lasting]
    listed = set(map(_alert_key, lasting))
    for row in tx.all(_LATEST, scope=access.scope(tx), limit=max(limit, 0)):
        if row.key not in listed:
            task = lookup.task_ref(row.task_id) if row.task_id else None
            found.append(Alert(row.at, task, row.text))
    return found[: max(limit, 0)]


def firing(tx: Tx) -> list[Watch]:
    return [watch for watch in _WATCHES.all(tx).values() if watch.firing]


@reading
def is_outdated(tx: Tx, problems: list[Problem], watched_for: float) -> bool:
    """Whether `update` has anything to write."""
    return any(True for _ in _changes(tx, problems, watched_for))


def update(tx: Tx, problems: list[Problem], watched_for: float) -> list[Watch]:
    """Take in the present problems. Record and return those that have now begun or ended.

    `watched_for` is how long the caller has been looking. Time with nobody looking proves nothing.
    """
    news = []
    for before, after in list(_changes(tx, problems, watched_for)):
        if not after:
            _WATCHES.delete(tx, before.problem.key)
            continue
        _WATCHES.put(tx, after.problem.key, after)
        if after.firing != before.firing:
            events.alert(tx, _alert_key(after), text_of(after), kind=EventKind.HEALTH)
            news.append(after)
    return news


def text_of(watch: Watch) -> str:
    return watch.problem.text if watch.firing else f"Recovered: {watch.problem.recovery}"


def report_outage(tx: Tx, seconds: float, error: str) -> None:
    """Say that the database could not be written, now that it can. One host speaks for all."""
    if not tx.now - seconds <= _OUTAGE.get(tx, "last", 0) <= tx.now:
        _OUTAGE.put(tx, "last", tx.now)
        text = f"Recovered: The database could not be used for {format_duration(seconds)}. {error}"
        events.alert(tx, f"outage {tx.now}", text)


def _alert_key(watch: Watch) -> str:
    return f"{'firing' if watch.firing else 'resolved'} {watch.problem.key} {watch.told_at}"


def _changes(
    tx: Tx, problems: list[Problem], watched_for: float
) -> Iterator[tuple[Watch, Watch | None]]:
    present = {problem.key: problem for problem in problems}
    watches = {key: Watch(problem) for key, problem in present.items()} | _WATCHES.all(tx)
    for key, watch in watches.items():
        if key in present or not _is_out_of_sight(tx, watch.problem):
            after = _advance(tx, watch, present.get(key), watched_for)
            if after != watch:
                yield watch, after


def _is_out_of_sight(tx: Tx, problem: Problem) -> bool:
    """Whether it is another host's, and this one cannot tell if it has ended."""
    if not problem.host or hosts.is_local(tx, problem.host):
        return False
    row = next((row for row in tx.all(hosts.ALL) if row.host == problem.host), None)
    return bool(row and (problem.local or row not in hosts.live(tx)))


def _advance(tx: Tx, watch: Watch, problem: Problem | None, watched_for: float) -> Watch | None:
    """Return a watch's next state, or None to forget it."""
    if watch.firing == bool(problem):
        is_over = not problem and abs(tx.now - watch.told_at) > RELAPSE_WITHIN
        return None if is_over else watch._replace(changed_at=None)
    changed_at = min(watch.changed_at or tx.now, tx.now)  # the clock may have been ahead
    wait = tx.settings.alerts.after
    if watch.firing:
        wait = max(wait, min(wait * 4 ** min(watch.relapses, 10), LONGEST_PROBATION))
    if min(tx.now - changed_at, watched_for) < wait:
        return watch._replace(changed_at=changed_at)
    relapses = watch.relapses + bool(problem and watch.told_at)
    return Watch(problem or watch.problem, bool(problem), tx.now, None, relapses)
