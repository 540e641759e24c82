"""Where the layers meet: opens the store, and wires in workflows, subscribers and operations."""

from collections.abc import Callable
from importlib import import_module
from typing import Any

from bus import boards, events, notices, workflows
from bus.caller import Caller
from bus.errors import NotFound, suggest
from bus.home import Home
from bus.operation import PUBLISHED
from bus.simple_workflow import SimpleWorkflow
from bus.staged_workflow import StagedWorkflow
from bus.store.engine import Store
from bus.store.transaction import Tx

# The modules that declare operations, the most called first, each with its tag in OpenAPI.
OPERATION_MODULES = {
    "bus.messages": "messages",
    "bus.waiting": "waiting",
    "bus.status": "status",
    "bus.threads": "threads",
    "bus.context": "context",
    "bus.interactive": "interactive",
    "bus.leases": "leases",
    "bus.board": "board",
    "bus.cards": "cards",
    "bus.composing": "composing",
    "bus.columns": "columns",
    "bus.steering": "steering",
    "bus.asking": "asking",
    "bus.outlook": "outlook",
    "bus.staging": "staging",
    "bus.versions": "versions",
    "bus.feed": "events",
    "bus.logs": "logs",
    "bus.deliveries": "deliveries",
    "bus.maintenance": "maintenance",
    "bus.sessions": "sessions",
    "bus.tokens": "tokens",
    "bus.crossbot": "crossbot",
}


def open_store(home: Home, *, follow: bool = False) -> Store:
    """Open the home's database, and give each board in bus.toml its row."""
    store = Store(home, follow=follow)
    if store.settings.boards and not Caller(store)(boards.match_settings):
        Caller(store)(boards.apply_settings)
    return store


def operation_named(name: str) -> Callable[..., Any]:
    """Find an operation, importing no more modules than that takes."""
    for module in OPERATION_MODULES:
        if name in PUBLISHED:
            break
        import_module(module)
    if name not in PUBLISHED:
        raise NotFound(f"There is no operation {name!r}. {suggest(name, PUBLISHED)}")
    return PUBLISHED[name]


def operations() -> dict[str, Callable[..., Any]]:
    """Every operation, by its name."""
    for module in OPERATION_MODULES:
        import_module(module)
    return PUBLISHED


def _notify_chats(tx: Tx, event: events.Emitted) -> None:
    from bus.chats import announcing  # which a bus without chats need not load

    announcing.announce(tx, event)


workflows.BY_NAME.update(simple=SimpleWorkflow(), staged=StagedWorkflow())
events.subscribe(notices.notify, when=lambda settings: settings.has_webhooks)
events.subscribe(_notify_chats, when=lambda settings: settings.has_chats)
