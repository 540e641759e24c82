"""Split text into words for searching, and find a query's words in a text.

Case and accents are ignored. In a script that has no spaces each character counts as a word, so
what is typed in it is found as a phrase.
"""

import re
import unicodedata
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from bus.base.text import printable
from bus.errors import Invalid

MAX_QUERY = 1000  # characters
EXCERPT = 160
_LEAD = 40  # characters of an excerpt that come before the match
_BLOCK = 2000

_SINGLE = (
    "\u0e01-\u0eff\u0f40-\u0fbc\u1000-\u109f\u1780-\u17d3"  # Thai, Lao, Tibetan, Burmese, Khmer
    "\u3005-\u3007\u3041-\u30fa\u30fc-\u312f\u3400-\u9fff\U00020000-\U0003ffff"  # Chinese, Japanese
    "\uac00-\ud7a3"  # Korean, which joins its particles to words
    "\u2600-\u27bf\u2b00-\u2bff\U0001f000-\U0001faff"  # emoji
)
_INDIC = "\u0900-\u0963\u0966-\u0dff"  # `\w` leaves out their vowel signs
_LETTER = f"(?:[^\\W_{_SINGLE}]|[{_INDIC}])"
_WORD = re.compile(f"[{_SINGLE}]|{_LETTER}++")
_MID_WORD = re.compile(f"(?<={_LETTER}){_LETTER}")
_ASCII_WORD = re.compile("[a-z0-9]+")
# Accents, Hebrew and Arabic vowel points, and characters that draw nothing.
_IGNORED = re.compile(
    "[\u0300-\u036f\u0591-\u05bd\u05bf\u05c1\u05c2\u05c7\u0640\u064b-\u065f\u0670"
    "\u00ad\u200c\u200d\u2060\ufe00-\ufe0f]"
)
_UNACCENTED = {"ø": "o", "ł": "l", "đ": "d", "ħ": "h", "\u0131": "i", "æ": "ae", "œ": "oe"}
_COLOUR = re.compile(r"\x1b\[[0-9;:]*m")
_QUOTES = '"“”„«»「」'
_TYPED = re.compile(f"[{_QUOTES}]([^{_QUOTES}]+)[{_QUOTES}]|([^\\s{_QUOTES}]+)")

Span = tuple[int, int]


class Phrase(NamedTuple):
    """Words that must follow one another. Usually there is just one."""

    words: tuple[str, ...]
    open: bool  # the last may be the start of a longer word


Query = tuple[Phrase, ...]  # a text must have all of them


class Excerpt(NamedTuple):
    text: str
    marks: list[Span]  # where the query's words are in it


def fold(text: str) -> str:
    """Return the text in lower case, with no accents."""
    if "\x1b" in text:  # or a colour code's last letter would begin the next word
        text = _COLOUR.sub(lambda code: " " * len(code[0]), text)
    if text.isascii():
        return text.lower()
    text = _IGNORED.sub("", unicodedata.normalize("NFKD", text).casefold())
    for letter, plain in _UNACCENTED.items():
        text = text.replace(letter, plain)
    return unicodedata.normalize("NFC", text)


def split(folded: str) -> list[str]:
    return (_ASCII_WORD if folded.isascii() else _WORD).findall(folded)


def parse(typed: str) -> Query:
    """Read words, and phrases in quotes. Any other punctuation only separates words."""
    if len(typed) > MAX_QUERY:
        raise Invalid(f"A search takes at most {MAX_QUERY:,} characters.")
    phrases = []
    for quoted, bare in _TYPED.findall(typed):
        if found := split(folded := fold(quoted or bare)):
            may_go_on = not quoted and _MID_WORD.match(f"{folded}a", len(folded))
            phrases.append(Phrase(tuple(found), bool(may_go_on)))
    return tuple(dict.fromkeys(phrases))


def whole(query: Query) -> Query:
    """Return the query that takes no word as the start of a longer one."""
    return tuple(phrase._replace(open=False) for phrase in query)


def missing(query: Query, texts: Sequence[str]) -> Query:
    """Return the phrases that are in none of the texts."""
    folded = [*map(fold, texts)]
    return tuple(one for one in query if not any(any(_spans(one, text)) for text in folded))


def excerpt(query: Query, texts: Sequence[str]) -> Excerpt:
    """Return one line from around the first match, in the text that has the most phrases."""
    starts = [
        [span[0] for phrase in query for span in islice(_spans(phrase, folded), 1)]
        for folded in map(fold, texts)
    ]
    text, found = max(zip(texts, starts, strict=True), key=lambda pair: len(pair[1]))
    at = _unfolded(text, min(found, default=0))
    start = max(at - _LEAD, 0)
    if start and (space := re.search(r"\s", text[start:at])):
        start += space.end()
    end = start + EXCERPT * 2
    line = printable(" ".join(_COLOUR.sub("", text[start:end]).split()))
    if len(line) > EXCERPT or text[end : end + EXCERPT].strip():
        line = line[:EXCERPT].rstrip() + "…"
    line = f"…{line}" if start else line
    return Excerpt(line, _marks(query, line))


def _marks(query: Query, line: str) -> list[Span]:
    marks: list[Span] = []
    for start, end in sorted(span for phrase in query for span in _spans(phrase, fold(line))):
        first, last = _unfolded(line, start), _unfolded(line, end)
        if marks and first <= marks[-1][1]:
            first, last = marks[-1][0], max(last, marks.pop()[1])
        marks.append((first, last))
    return marks


def _spans(phrase: Phrase, folded: str) -> Iterator[Span]:
    """Yield each place where a folded text has the phrase."""
    wanted = phrase.words
    if not all(word in folded for word in wanted):
        return
    at = -1
    while (at := folded.find(wanted[0], at + 1)) >= 0:
        if _MID_WORD.match(folded, at):
            continue
        for left, found in zip(range(-len(wanted), 0), _WORD.finditer(folded, at), strict=False):
            word, is_last = wanted[left], left == -1
            if not (found[0].startswith(word) if is_last and phrase.open else found[0] == word):
                break
            if is_last:
                yield at, found.start() + len(word)


def _unfolded(text: str, offset: int) -> int:
    """Return the offset in a text that corresponds to one in its folded form."""
    if text.isascii():
        return offset
    start = 0
    while (block := text[start : start + _BLOCK]) and (size := len(fold(block))) < offset:
        start, offset = start + _BLOCK, offset - size
    return (
        start + bisect_right(range(len(block) + 1), offset, key=lambda n: len(fold(block[:n]))) - 1
    )
