"""Messages that join a running turn."""

from bus.store.transaction import Tx


def take(tx: Tx, token: str, *, can_join: bool) -> dict[int, str]:
    """Accept or decline the messages offered to a run.

    Return the text of each message that has joined this run so far, by its id.
    """
    return {}
