"""The Jinja environment, with its filters and tests."""

import time
import zlib
from dataclasses import asdict
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from adapters.api.files import PICTURES
from adapters.web import choices, markdown, viewer
from bus.base import cost_text
from bus.base.states import Hold, Kind, MergeState, State, WorkState
from bus.base.text import pluralize, visible_line
from bus.base.times import format_duration
from bus.board.card_views import Card
from bus.board.finishing import DISCARDING
from bus.core.attachments import File
from bus.core.checkouts import Changes
from bus.core.merges import Merge

HUES = 8
LONGEST_NAMES = 16  # characters that fit beside a card's own bot
LARGEST_PICTURE = 20 * 10**6  # bytes that a panel loads unasked
_MODES = {"100644": "plain", "100755": "executable", "120000": "link", "160000": "submodule"}
_HOLD_LABELS = {
    Hold.PERSON: "Waiting on you",
    Hold.GATE: "Held at its gate",
    Hold.TIME: "Scheduled",
    Hold.AFTER: "After another task",
    Hold.CHAT: "In a chat",
    Hold.ANSWERS: "Waiting for answers",
    Hold.MERGE: "After its merge",
}
_WORK_LABELS = {
    WorkState.UNMERGED: ("person", "Unmerged"),
    WorkState.MERGED: ("done", "Merged"),
    WorkState.KEPT: ("idle", "Kept unmerged"),
    WorkState.DISCARDED: ("idle", "Discarded"),
}
_MERGE_LABELS: dict[MergeState | None, tuple[str, str]] = {
    MergeState.QUEUED: ("queued", "In line to merge"),
    MergeState.MERGING: ("running", "Merging"),
    MergeState.WAITING: ("person", "Merge is waiting"),
    MergeState.SENT_BACK: ("running", "Merge sent back"),
    MergeState.NEEDS_PERSON: ("failed", "Merge needs you"),
}


def condition(card: Card) -> tuple[str, str]:
    """Return the CSS class and the label for a card's state."""
    if bots := card.waiting_on:
        names = ", ".join(bots)
        fits = len(bots) == 1 or len(names) <= LONGEST_NAMES
        return "waiting", f"Waiting for {names}" if fits else f"Waiting for {len(bots)} bots"
    if card.waits_for:
        return "person" if card.waits_for is Hold.PERSON else "waiting", _HOLD_LABELS[
            card.waits_for
        ]
    if card.state is State.DONE and (card.is_unmerged or card.unmerged_children):
        return "idle", "Answered"
    if card.state is State.IDLE and card.kind is not Kind.THREAD:
        return "idle", ""
    return card.state, card.state.capitalize()


def work_condition(changes: Changes, merge: Merge | None) -> tuple[str, str]:
    """Return the CSS class and the label for what has become of a card's work."""
    return _MERGE_LABELS.get(merge.state if merge else None) or _WORK_LABELS[changes.state]


def is_active(card: Card) -> bool:
    return card.state is State.RUNNING or card.waits_for is Hold.PERSON or card.is_unmerged


def needs_a_person(card: Card) -> bool:
    if card.gate or card.is_unmerged or card.unmerged_children:
        return True
    return any(one.waits_for is Hold.PERSON for one in (card, *card.children))


def is_picture(file: File) -> bool:
    return file.media_type in PICTURES and file.size <= LARGEST_PICTURE


def age(at: float) -> str:
    elapsed = time.time() - at
    return "just now" if elapsed < 60 else f"{format_duration(elapsed)} ago"


def hue(name: str) -> str:
    return f"hue-{zlib.crc32(name.encode()) % HUES}"


_templates = Environment(
    loader=PackageLoader("adapters.web"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_templates.filters |= {
    "age": age,
    "choices": choices.of,
    "condition": condition,
    "duration": format_duration,
    "hue": hue,
    "markdown": markdown.render,
    "mode": lambda mode: _MODES.get(mode, mode),
    "name": visible_line,
    "number": "{:,}".format,
    "pluralize": pluralize,
    "price": lambda spent: cost_text.price(asdict(spent)),
    "spent": lambda spent: cost_text.summary(asdict(spent)),
    "strip_marks": markdown.strip_marks,
    "time_left": lambda at: format_duration(max(at - time.time(), 0)),
    "tokens": lambda spent: cost_text.tokens(asdict(spent)),
    "unpriced": lambda spent: cost_text.unpriced(asdict(spent)),
    "used": cost_text.used,
    "work_condition": work_condition,
}
_templates.globals |= {"discarding": DISCARDING, "may": viewer.may, "viewer": viewer.current}
_templates.tests |= {"active": is_active, "needing_a_person": needs_a_person, "picture": is_picture}


def render(name: str, values: dict[str, Any]) -> str:
    return _templates.get_template(name).render(values)
