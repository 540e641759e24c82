"""A bot's description: the one in bus.toml, or else what a remote bot's agent says of itself."""

from bus.base.text import one_line
from bus.store import kv
from bus.store.transaction import Tx

LONGEST = 1000  # characters, as it goes into other agents' prompts

_BY_URL = kv.Bucket("descriptions", str)


def of(tx: Tx, name: str) -> str:
    bot = tx.settings.bot(name)
    return bot.description or (_BY_URL.get(tx, bot.a2a.url, "") if bot.a2a else "")


def learn(tx: Tx, url: str, text: str) -> None:
    _BY_URL.put(tx, url, one_line(text, LONGEST))
