"""The composition root: opens the store, and registers workflows, integrations and operations."""

from collections.abc import Callable
from importlib import import_module
from typing import Any

from bus.base.home import Home
from bus.base.operation import PUBLISHED
from bus.base.states import EventKind
from bus.board import thread_requests
from bus.core import access, boards, events, workflows
from bus.core.caller import Caller
from bus.errors import NotFound, suggest
from bus.integrations import telegram, webhooks
from bus.integrations.bb import remote_threads
from bus.queue.simple_workflow import SimpleWorkflow
from bus.staged.workflow import StagedWorkflow
from bus.store.engine import Store
from bus.store.transaction import Tx

# The modules that declare operations, the most called first, each with its tag in OpenAPI.
OPERATION_MODULES = {
    "bus.work.messages": "messages",
    "bus.queue.waiting": "waiting",
    "bus.work.gathering": "waiting",
    "bus.admin.status": "status",
    "bus.board.threads": "threads",
    "bus.work.context": "context",
    "bus.integrations.sessions": "interactive",
    "bus.integrations.waking": "interactive",
    "bus.work.leases": "leases",
    "bus.work.pulling": "leases",
    "bus.work.files": "files",
    "bus.board.listing": "board",
    "bus.search.finding": "search",
    "bus.board.cards": "cards",
    "bus.board.compose": "composing",
    "bus.board.columns": "columns",
    "bus.work.control": "steering",
    "bus.work.steering": "steering",
    "bus.work.merging": "merging",
    "bus.work.branches": "merging",
    "bus.board.finishing": "merging",
    "bus.board.questions": "asking",
    "bus.admin.agent_views": "outlook",
    "bus.board.stage_actions": "staging",
    "bus.board.versions": "versions",
    "bus.core.feed": "events",
    "bus.work.logs": "logs",
    "bus.work.diffs": "reviews",
    "bus.board.reviews": "reviews",
    "bus.admin.needs": "status",
    "bus.admin.costs": "costs",
    "bus.board.traces": "costs",
    "bus.admin.alerts": "alerts",
    "bus.integrations.alerting": "alerts",
    "bus.core.deliveries": "deliveries",
    "bus.admin.maintenance": "maintenance",
    "bus.core.agent_sessions": "sessions",
    "bus.core.tokens": "tokens",
    "bus.compat.hermes_plugin": "crossbot",
    "bus.work.schedules": "schedules",
}


def open_store(home: Home, *, follow: bool = False) -> Store:
    """Open the home's database, and create or update the boards listed in bus.toml."""
    store = Store(home, follow=follow)
    if store.settings.boards and not Caller(store)(boards.match_settings):
        Caller(store)(boards.apply_settings)
    return store


def operation_named(name: str) -> Callable[..., Any]:
    """Find an operation by name, importing only as many modules as needed."""
    for module in OPERATION_MODULES:
        if name in PUBLISHED:
            break
        import_module(module)
    if name not in PUBLISHED:
        raise NotFound(f"There is no operation {name!r}. {suggest(name, PUBLISHED)}")
    return PUBLISHED[name]


def operations() -> dict[str, Callable[..., Any]]:
    """Return every operation by its name."""
    for module in OPERATION_MODULES:
        import_module(module)
    return PUBLISHED


def _cancel_remote_tasks(tx: Tx, event: events.Emitted) -> None:
    from bus.integrations import remote_tasks  # imported late, as most buses call no agents

    remote_tasks.cancel_unanswered(tx, event)


def _notify_chats(tx: Tx, event: events.Emitted) -> None:
    from bus.integrations.chat import notify  # imported late, as most buses have no chats

    notify.announce(tx, event)


def _wake_a2a_watchers(tx: Tx, event: events.Emitted) -> None:
    from bus.integrations import a2a

    a2a.wake_watchers(tx, event)


def _send_alerts(tx: Tx, event: events.Emitted) -> None:
    if event.kind is EventKind.ALERT:
        from bus.integrations import alerting  # imported late, as alerts are rare

        alerting.notify(tx, event)


workflows.BY_NAME.update(simple=SimpleWorkflow(), staged=StagedWorkflow())
access.chat_of = telegram.chat_of
thread_requests.SOURCES[remote_threads.SOURCE] = remote_threads
events.subscribe(webhooks.notify, when=lambda settings: settings.has_webhooks)
events.subscribe(_cancel_remote_tasks, when=lambda settings: bool(settings.remote_bots))
events.subscribe(_wake_a2a_watchers, when=lambda settings: settings.a2a.enabled)
events.subscribe(_send_alerts, when=lambda settings: settings.has_alerts)
events.subscribe(_notify_chats, when=lambda settings: settings.has_chats)
