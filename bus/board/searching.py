"""The board's filters. They match what a card shows, or what one of its subtasks does."""

import re
from collections.abc import Callable
from functools import reduce
from operator import add
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, String, and_, case, exists, func, literal, or_, select

from bus.base.states import Kind
from bus.board.card_views import EXCERPT
from bus.core import access, bots, decisions, lookup
from bus.store.models import BOARD, DECISION, OUTBOX, TASK, THREAD
from bus.store.sql import arg
from bus.store.transaction import Tx

MOST_WORDS = 12

_WORD = re.compile(r'"([^"]+)"|(\S+)')  # or a phrase in quotes
_child = TASK.alias("child")
_SOURCES = select(THREAD.c.source).where(THREAD.c.source.is_not(None)).distinct()


class Shape(NamedTuple):
    """What a query's text depends on."""

    words: int
    bot: bool


class Filters(NamedTuple):
    shape: Shape
    values: dict[str, Any]  # the arguments of its `conditions`


def parse(search: str, bot: str | None) -> Filters | None:
    """Return the filters for cards that have all of the words, and the bot. None if there are none."""
    search = search.strip()[:200].lower()
    typed = {phrase or word for phrase, word in _WORD.findall(search)}
    words = sorted(typed, key=len, reverse=True)[:MOST_WORDS]  # the likely rarest first
    if not words and not bot:
        return None
    digits = search.removeprefix("t")
    arguments: dict[str, Any] = {
        "number": lookup.number(digits) if lookup.is_message_id(digits) else 0,
        "bot": (bot or "").lower().removeprefix("@")[:64],
    }
    for index, word in enumerate(words):
        escaped = word.replace("!", "!!").replace("%", "!%").replace("_", "!_")
        arguments[f"word{index}"] = f"%{escaped}%"
    return Filters(Shape(len(words), bool(bot)), arguments)


def conditions(shape: Shape) -> list[ColumnElement[bool]]:
    def has_words(task: Any) -> ColumnElement[bool]:
        text = _text(task)
        words = (text.like(arg(f"word{index}"), escape="!") for index in range(shape.words))
        return or_(task.c.id == arg("number"), and_(*words))

    def has_bot(task: Any) -> ColumnElement[bool]:
        """Match the assignee or, for a thread, the program that it lives in."""
        return or_(task.c.assignee == arg("bot"), _of_thread(task, THREAD.c.source) == arg("bot"))

    tests = ((has_bot, shape.bot), (has_words, shape.words))
    return [_task_or_child(test) for test, wanted in tests if wanted]


def bot_names(tx: Tx) -> set[str]:
    """Return the bots that have had work, and the programs that threads live in."""
    return {*(row.name for row in tx.all(bots.ALL)), *tx.values(_SOURCES)}


def _task_or_child(test: Callable[[Any], ColumnElement[bool]]) -> ColumnElement[bool]:
    is_child = (_child.c.root_id == TASK.c.id) & access.in_scope(_child)
    return or_(test(TASK), exists().where(is_child, test(_child)))


def _text(task: Any) -> ColumnElement[str]:
    """Select the texts on a task's card, joined and in lower case."""
    newest = select(EXCERPT).where(OUTBOX.c.task_id == task.c.id).order_by(OUTBOX.c.id.desc())
    asked = select(func.substr(DECISION.c.text, 1, 400)).where(DECISION.c.task_id == task.c.id)
    asked = asked.where(decisions.IS_OPEN).order_by(DECISION.c.id)
    board = select(BOARD.c.name).where(BOARD.c.id == task.c.board_id)
    texts = (
        *task.c["title", "note", "branch", "assignee"],
        _of_thread(task, _join(THREAD.c.source, THREAD.c.last_message)),
        _first(newest, OUTBOX),
        case(((task.c.questions > 0) | task.c.staged, _first(asked, DECISION))),
        _first(board, BOARD),
    )
    return func.lower(_join(*texts), type_=String)


def _of_thread(task: Any, value: ColumnElement[Any]) -> ColumnElement[Any]:
    """Select a value from the task's thread. Tasks of other kinds skip the look-up."""
    query = select(value).where(THREAD.c.id == task.c.id)
    return case((task.c.kind == Kind.THREAD, _first(query, THREAD)))


def _first(query: Any, table: Any) -> Any:
    return query.limit(1).correlate_except(table).scalar_subquery()


def _join(*texts: Any) -> Any:
    return reduce(add, (func.coalesce(text, "", type_=String) + literal(" ") for text in texts))
