"""The terms that a document is indexed under, and those that a query looks for.

| Term | Stands for |
|---|---|
| `word` | A word of its texts |
| `~word` | A word of a card's extras |
| `#1a2b3` | The hash of two words that follow one another in a text, which narrows down a phrase |
| `@1a2b3c4d` | The hash of one of its owners |
| `+` | The entry is one of several pieces of a large document |

Terms only narrow a search down. The texts themselves decide what matches.
"""

from collections.abc import Collection, Iterable, Iterator
from itertools import pairwise
from zlib import crc32

from bus.base import words
from bus.base.words import Phrase, Query
from bus.search.documents import Document
from bus.store.fulltext import Needs, Term

PIECE = "+"
PIECE_SIZE = 4000  # terms; a row of that many is written quickly, and fits in a tsvector
LONGEST = 32  # characters of a word that are kept
MOST_NEEDED = 16
PAIR_BITS = 20  # fewer make a phrase read more documents in vain, and more make the index larger


def of(document: Document) -> Iterator[str]:
    """Yield the `terms` of each of a document's entries. All but large ones have just one."""
    own, extras = _words(document.texts), _words(document.extras)
    found = {word[:LONGEST] for word in set().union(*own)}
    found |= {f"~{word[:LONGEST]}" for word in set().union(*extras) - found}
    # In order, so that each piece of a large document touches only a part of the index.
    ordered = sorted(found.union(*map(_pairs, own + extras)))
    always = [*map(_owner, document.owners), *([PIECE] if len(ordered) > PIECE_SIZE else [])]
    for start in range(0, len(ordered) or 1, PIECE_SIZE):
        yield " ".join(always + ordered[start : start + PIECE_SIZE])


def needed(query: Query, *, owners: Collection[str] = (), extras: bool = False) -> list[Needs]:
    """Return the alternatives, one of which an entry of each matching document meets."""
    longest_first = sorted(
        {term for phrase in query for term in _word_terms(phrase)},
        key=lambda term: (-len(term.text), term),
    )
    groups = [
        [term, term._replace(text=f"~{term.text}")] if extras else [term]
        for term in longest_first[:MOST_NEEDED]
    ]
    pairs = {pair for one in query for pair in _pairs(one.words[:-1] if one.open else one.words)}
    owned = [[Term(_owner(name)) for name in owners]] if owners else []
    return [
        [*groups, *([Term(pair)] for pair in sorted(pairs)[:MOST_NEEDED]), *owned],
        [[Term(PIECE)], groups[0], *owned],  # its other words may be in other pieces
    ]


def _word_terms(phrase: Phrase) -> list[Term]:
    *others, last = (word[:LONGEST] for word in phrase.words)
    return [*map(Term, others), Term(last, prefix=phrase.open)]


def _words(texts: Iterable[str]) -> list[list[str]]:
    return [words.split(words.fold(text)) for text in texts]


def _pairs(sequence: Iterable[str]) -> set[str]:
    hashes = {crc32(pair.encode()) % 2**PAIR_BITS for pair in map(" ".join, pairwise(sequence))}
    return {f"#{one:x}" for one in hashes}


def _owner(name: str) -> str:
    return f"@{crc32(name.encode()):x}"
