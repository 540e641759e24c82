"""The dataclasses of a status report."""

from dataclasses import dataclass
from typing import Any

from bus.admin.needs import NeedsYou
from bus.core.hosts import Check, WarmProcess
from bus.core.unmerged import UnmergedWork


@dataclass(frozen=True, slots=True)
class Dispatcher:
    host: str
    pid: int
    condition: str
    started_at: float
    seen_at: float
    workers: int
    max_workers: int
    bots: list[str]
    warm: list[WarmProcess]


@dataclass(frozen=True, slots=True)
class Work:
    task: str
    title: str
    since: float
    detail: str | None
    step: str | None = None  # what its agent is doing


@dataclass(frozen=True, slots=True)
class BotStatus:
    name: str
    kind: str
    paused: bool
    queued: int  # pending and not running, whether due or not
    running: list[Work]
    delegating: list[Work]  # up to 20 of its tasks that wait for answers
    done: int
    failed: int
    active_at: float | None
    tokens_today: int
    cost_today_usd: float
    reason: str | None  # why its next message has not started
    remedy: str | None
    last_error: str | None


@dataclass(frozen=True, slots=True)
class Stuck:
    task: str
    title: str
    bot: str | None
    reason: str
    remedy: str | None
    since: float
    unhealthy: bool


@dataclass(frozen=True, slots=True)
class Failing:
    """A delivery that has failed, and will be tried again."""

    task: str | None
    text: str
    attempts: int
    since: float
    due_at: float


@dataclass(frozen=True, slots=True)
class Alert:
    at: float
    task: str | None
    text: str
    firing: bool = False  # it is of a problem that has not ended


@dataclass(frozen=True, slots=True)
class Report:
    healthy: bool
    version: str
    now: float
    home: str
    database: str
    settings: dict[str, float]
    dispatchers: list[Dispatcher]  # the live ones
    hosts: list[Dispatcher]  # also those that stopped or went silent
    boards: dict[str, dict[str, int]]  # open cards, by board and column
    bots: list[BotStatus]
    messages: dict[str, int]
    deliveries: dict[str, int]
    oldest_wait: float | None  # seconds
    stuck: list[Stuck]
    failing: list[Failing]  # the oldest 20
    needs_you: NeedsYou  # with its oldest 20
    decisions: list[Work]
    decisions_open: int
    unmerged: list[UnmergedWork]  # the newest 20
    unmerged_count: int
    kept: list[str]  # the newest 20 tasks whose work was left on its branch
    alerts: list[Alert]
    turned_away: dict[str, Any]  # strangers on Telegram, by id
    checks: list[Check]
