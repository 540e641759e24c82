"""Limit how many notifications of one kind go to one place."""

from typing import NamedTuple

from bus.store import kv
from bus.store.transaction import Tx

WINDOW = 600


class Quota(NamedTuple):
    """A limit on one kind of notification, per `WINDOW` seconds."""

    name: str
    most: int
    notice: str  # sent once, when the limit is reached


class QuotaUse(NamedTuple):
    since: float  # when the window began
    used: int


_USE = kv.Bucket("chat ration", QuotaUse)


def use(tx: Tx, quota: Quota, place: object) -> int:
    """Count a notification, and return how many came before it, up to one past the limit."""
    key = f"{quota.name} {place}"
    since, used = _USE.get(tx, key, QuotaUse(0, 0))
    if abs(tx.now - since) > WINDOW:  # the clock may have been ahead
        since, used = tx.now, 0
    if used <= quota.most:
        _USE.put(tx, key, QuotaUse(since, used + 1))
    return used
