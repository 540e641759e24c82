"""Colour a diff's syntax, and mark the words that changed. What takes too long stays plain."""

import re
from collections.abc import Callable, Iterator
from difflib import SequenceMatcher
from itertools import accumulate, groupby, pairwise
from pathlib import PurePosixPath

from markupsafe import Markup
from pygments.lexer import Lexer
from pygments.lexers import find_lexer_class_for_filename
from pygments.token import Comment, Keyword, Literal, Name, String

from adapters.web.hunks import Line
from bus.base.times import countdown

BUDGET = 0.5  # seconds for a file's syntax, and as many for its words
LONGEST_LINE = 400  # characters; a lexer's patterns can take quadratic time
LEAST_LIKENESS = 0.5  # of two lines, for their differences to be marked

_CLASSES = {
    Comment: "c",
    Keyword: "k",
    Name.Tag: "k",
    String: "s",
    Literal: "n",
    Name.Builtin: "n",
    Name.Attribute: "n",
    Name.Function: "f",
    Name.Class: "f",
    Name.Decorator: "f",
}
_WORD = re.compile(r"\w+|\s+|.")

Styles = dict[int, list[str]]  # by a line's `id`, each character's classes


def highlight(path: str, lines: list[Line]) -> None:
    """Set the `html` of each line that is short enough."""
    styles = {id(line): [""] * len(line.text) for line in lines if len(line.text) <= LONGEST_LINE}
    if kind := find_lexer_class_for_filename(PurePosixPath(path).name):
        lexer, left = kind(stripnl=False), countdown(BUDGET)
        for _, stretch in groupby(lines, lambda line: line.kind == "hunk"):
            hunk = [line for line in stretch if id(line) in styles]
            _colour(lexer, [line for line in hunk if line.new], styles, left)
            last = max((at for at, line in enumerate(hunk) if line.kind == "removed"), default=-1)
            if last >= 0:
                old = [line for line in hunk[: last + 50] if line.old]
                _colour(lexer, old, styles, left, only="removed")
    left = countdown(BUDGET)
    for removed, added in _pairs(lines):
        if left() > 0 and id(removed) in styles and id(added) in styles:
            _mark_words(removed, added, styles)
    for line in lines:
        if any(classes := styles.get(id(line), [])):
            line.html = Markup().join(_spans(line.text, classes))


def _colour(
    lexer: Lexer, lines: list[Line], styles: Styles, left: Callable[[], float], only: str = ""
) -> None:
    text = "".join(f"{line.text}\n" for line in lines)
    classes: list[str] = []
    for token, value in lexer.get_tokens(text):
        if left() <= 0:
            break
        name = next((_CLASSES[one] for one in reversed(token.split()) if one in _CLASSES), "")
        classes += [name] * len(value)
    classes += [""] * (len(text) - len(classes))
    starts = accumulate((len(line.text) + 1 for line in lines), initial=0)
    for line, start in zip(lines, starts, strict=False):
        if only in ("", line.kind):
            styles[id(line)] = classes[start : start + len(line.text)]


def _pairs(lines: list[Line]) -> Iterator[tuple[Line, Line]]:
    """Pair the lines of each removal with those that were added in its place."""
    code = (line for line in lines if line.kind != "ending")
    runs = [list(run) for _, run in groupby(code, lambda line: line.kind)]
    for before, after in pairwise(runs):
        if (before[0].kind, after[0].kind) == ("removed", "added"):
            yield from zip(before, after, strict=False)


def _mark_words(removed: Line, added: Line, styles: Styles) -> None:
    old, new = _WORD.findall(removed.text), _WORD.findall(added.text)
    edits = SequenceMatcher(None, old, new, autojunk=False).get_opcodes()
    kept = "".join("".join(old[a:b]) for tag, a, b, _, _ in edits if tag == "equal").strip()
    if 2 * len(kept) < LEAST_LIKENESS * len(removed.text.strip() + added.text.strip()):
        return
    for tag, a, b, c, d in edits:
        for line, words, first, end in ((removed, old, a, b), (added, new, c, d)):
            for at in range(len("".join(words[:first])), len("".join(words[:end]))):
                styles[id(line)][at] += "" if tag == "equal" else " w"


def _spans(text: str, classes: list[str]) -> Iterator[str]:
    start = 0
    for name, run in groupby(classes):
        part = text[start : (start := start + len(list(run)))]
        yield Markup('<span class="{}">{}</span>').format(name.strip(), part) if name else part
