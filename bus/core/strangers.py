"""People and chats that an integration refused. Status lists them, so that they can be let in."""

from bus.base.text import one_line
from bus.store import kv
from bus.store.transaction import Tx

MOST = 20
NAMES = kv.Bucket("strangers", str, lifetime=lambda settings: settings.maintenance.keep_finished)


def record(tx: Tx, id: int, name: str) -> None:
    """Remember a refused person or chat. Only the latest are kept."""
    NAMES.put(tx, id, one_line(name, 64))
    for old in list(NAMES.all(tx))[:-MOST]:
        NAMES.delete(tx, old)
