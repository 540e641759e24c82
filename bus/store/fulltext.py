"""Look up rows of `search_entry` by their terms, in each database's own full-text index.

That is FTS5 on SQLite, kept in step by triggers, and GIN on PostgreSQL. Terms are made in Python,
so both stores find the same. They hold only letters, digits and the marks `#@~+`.
"""

from collections.abc import Sequence
from contextlib import closing
from functools import cache, partial
from math import isqrt
from typing import NamedTuple

from bus.store.transaction import Tx

NEWEST = 2**62  # above every entry's id


class Term(NamedTuple):
    text: str
    prefix: bool = False


class Entry(NamedTuple):
    id: int
    task_id: int
    message_id: int | None


Needs = Sequence[Sequence[Term]]  # an entry must have a term from each group

_FTS5 = """
    SELECT id, task_id, message_id{} FROM search_fts JOIN search_entry ON id = search_fts.rowid
    WHERE search_fts MATCH :query AND search_fts.rowid < :before
    ORDER BY search_fts.rowid DESC LIMIT :limit
"""
_ALL = """
    SELECT id, task_id, message_id, terms FROM search_entry
    WHERE id < :before ORDER BY id DESC LIMIT :limit
"""
_LAST_ID = "SELECT coalesce(max(id), 0) FROM search_entry"
_NEXT_TERM = "SELECT term FROM search_fts_terms WHERE term >= ? LIMIT 1"
_MOST_COMPLETIONS = 40
_MERGE = "INSERT INTO search_fts (search_fts, rank) VALUES ('merge', ?)"
_MERGE_PAGES = 100
# GIN returns every match, in no order. So each row is also indexed under the blocks of ids that it
# is in, and a look-up tries the newest small blocks before larger ones.
_BLOCK_BITS = (8, 12, 16)
_BLOCKS = ", ".join(f"'={bits}=' || (id >> {bits})::text" for bits in _BLOCK_BITS)
_GIN = f"""
    SELECT id, task_id, message_id FROM search_entry
    WHERE array_to_tsvector(string_to_array(terms, ' ') || ARRAY[{_BLOCKS}]) @@ $1::tsquery
      AND id + 0 < $2
    ORDER BY id + 0 DESC LIMIT $3
"""


def entries(tx: Tx, alternatives: Sequence[Needs], before: int, limit: int) -> list[Entry]:
    """Return the entries below an id that meet any of the alternatives, the newest first."""
    look_up = _in_fts5 if tx.backend.dialect.name == "sqlite" else _in_gin
    return [*map(Entry._make, look_up(tx, alternatives, before, limit))]


def meet(terms: str, alternatives: Sequence[Needs]) -> bool:
    """Whether an entry meets one of the alternatives, as the database's index would say."""
    padded = f" {terms} "

    def has(term: Term) -> bool:
        return (f" {term.text}" if term.prefix else f" {term.text} ") in padded

    return any(all(any(map(has, group)) for group in needs) for needs in alternatives)


def merge_some(tx: Tx, *, begin: bool) -> bool:
    """Do a part of rewriting the index without its deleted terms. Return whether there is more.

    FTS5's own secure-delete makes deleting many times slower. PostgreSQL has autovacuum.
    """
    if tx.backend.dialect.name != "sqlite":
        return False
    before = tx.connection.total_changes
    tx.connection.execute(_MERGE, [-_MERGE_PAGES if begin else _MERGE_PAGES])
    return bool(tx.connection.total_changes - before > 1)


def _in_fts5(tx: Tx, alternatives: Sequence[Needs], before: int, limit: int) -> list[Entry]:
    complete = cache(partial(_completions, tx))
    alternatives = [
        [[one for term in group for one in complete(term)] for group in needs]
        for needs in alternatives
    ]
    if (found := _among_newest(tx, alternatives, before, limit)) is not None:
        return found
    arguments = {"query": _fts5_query(alternatives), "before": before, "limit": limit}
    return list(tx.connection.execute(_FTS5.format(""), arguments))


def _among_newest(
    tx: Tx, alternatives: Sequence[Needs], before: int, limit: int
) -> list[Entry] | None:
    """Look for common prefixes in the newest entries that have the other terms. None if in vain.

    FTS5 reads every row that has a prefix. If this finds too few, there are probably not many.
    """
    others = [
        [group for group in needs if not any(term.prefix for term in group)]
        for needs in alternatives
    ]
    if others == alternatives:
        return None
    most = isqrt(limit * tx.connection.execute(_LAST_ID).fetchone()[0]) + 1  # evens out both ways
    arguments = {"query": _fts5_query(others), "before": before, "limit": most}
    statement = _FTS5.format(", search_entry.terms") if all(others) else _ALL
    found: list[Entry] = []
    with closing(tx.connection.execute(statement, arguments)) as rows:
        for *entry, terms in rows:
            most -= 1
            if meet(terms, alternatives):
                found.append(Entry(*entry))
            if len(found) == limit:
                return found
    return found if most else None


def _fts5_query(alternatives: Sequence[Needs]) -> str:
    return _expression(alternatives, '"{}"', "*", " AND ", " OR ")


def _completions(tx: Tx, term: Term) -> list[Term]:
    """Spell out a prefix that few terms have. Given the prefix, FTS5 would read all their rows."""
    found: list[Term] = []
    while term.prefix and len(found) <= _MOST_COMPLETIONS:
        after = f"{found[-1].text}!" if found else term.text  # "!" sorts before any letter
        row = tx.connection.execute(_NEXT_TERM, [after]).fetchone()
        if not (row and row[0].startswith(term.text)):
            return found or [Term(term.text)]
        found.append(Term(row[0]))
    return [term]


def _in_gin(tx: Tx, alternatives: Sequence[Needs], before: int, limit: int) -> list[Entry]:
    run, query = tx.connection.execute, _expression(alternatives, "'{}'", ":*", " & ", " | ")
    top = min(before, run(_LAST_ID).fetchone()[0])
    windows = [
        f"({query}) & ('={bits}={top >> bits}' | '={bits}={(top >> bits) - 1}')"
        for bits in _BLOCK_BITS
        if top >> bits > 1
    ]
    run("SET LOCAL enable_bitmapscan = on")  # the only way to read a GIN index
    for window in (*windows, query):
        found = run(_GIN, [window, before, limit]).fetchall()
        if len(found) == limit:
            break
    run("SET LOCAL enable_bitmapscan = off")
    return list(found)


def _expression(alternatives: Sequence[Needs], quote: str, star: str, and_: str, or_: str) -> str:
    def any_of(terms: Sequence[Term]) -> str:
        return (
            f"({or_.join(quote.format(text) + (star if prefix else '') for text, prefix in terms)})"
        )

    return or_.join(f"({and_.join(map(any_of, needs))})" for needs in alternatives)
