"""SQLAlchemy statements, compiled once and then run straight on the driver.

Going through a SQLAlchemy connection costs several times what SQLite takes to run a statement.
"""

import weakref
from collections import namedtuple
from collections.abc import Callable, Iterable, Sequence
from enum import Enum
from functools import cache, partial
from operator import itemgetter
from typing import Any, NamedTuple, TypeVar

from sqlalchemy import BindParameter, ColumnElement, Dialect, Select, Table, bindparam, literal
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.compiler import SQLCompiler
from sqlalchemy.sql.elements import ClauseElement
from sqlalchemy.sql.functions import FunctionElement

from bus.store.rows import Query, R, TableOf

Statement = ClauseElement
S = TypeVar("S", bound=Select[Any])


class Compiled(NamedTuple):
    sql: str
    bind: Callable[[dict[str, Any]], Sequence[Any]]  # puts named arguments in the driver's order
    make_row: Callable[[Iterable[Any]], Any]


class Compiler:
    def __init__(self, dialect: Dialect) -> None:
        class WithInlineConstants(dialect.statement_compiler):  # type: ignore[name-defined,misc]
            # SQLite plans a statement afresh at every run if a parameter could change the plan.
            def visit_bindparam(self, bind: BindParameter[Any], **options: Any) -> Any:
                if isinstance(bind.value, Enum):
                    return f"'{bind.value.value}'"
                if type(bind.value) in (int, bool):
                    return str(bind.value)
                return super().visit_bindparam(bind, **options)

        self._compile = partial(WithInlineConstants, dialect)
        self._compiled: dict[int, Compiled] = {}

    def __call__(self, statement: Statement) -> Compiled:
        if compiled := self._compiled.get(id(statement)):
            return compiled
        built = self._compile(statement)
        constants = {
            name: bind.value for bind, name in built.bind_names.items() if not bind.required
        }
        names = tuple(getattr(statement, "exported_columns", {}).keys())
        compiled = Compiled(built.string, _binder(built.positiontup, constants), _row_maker(names))
        self._compiled[id(statement)] = compiled
        weakref.finalize(statement, self._compiled.pop, id(statement), None)
        return compiled


def _binder(order: list[str], constants: dict[str, Any]) -> Callable[[dict[str, Any]], Any]:
    # Given fewer than two names, `itemgetter` returns no tuple.
    pick = itemgetter(*order) if order[1:] else lambda args: [args[name] for name in order]
    return (lambda args: pick(constants | args)) if constants else pick


@cache
def _row_maker(names: tuple[str, ...]) -> Callable[[Iterable[Any]], Any]:
    return partial(tuple.__new__, namedtuple("Row", names, rename=True))


def arg(name: str) -> BindParameter[Any]:
    """Return a placeholder for a value that is passed each time the statement runs."""
    return bindparam(name)


def among(column: ColumnElement[Any], values: Iterable[Any]) -> ColumnElement[bool]:
    return column.in_([literal(value) for value in values] or [literal(None)])


def in_list(column: ColumnElement[Any], name: str) -> ColumnElement[bool]:
    """SQL condition: an id is in the argument `name`, which is `str` of a list of ids."""
    return _InList(column, arg(name))


class _InList(FunctionElement[bool]):
    inherit_cache = True


@compiles(_InList)
def _compile_in_list(element: _InList, compiler: SQLCompiler, **options: Any) -> str:
    column, ids = (compiler.process(part, **options) for part in element.clauses)
    if compiler.dialect.name == "sqlite":
        return f"{column} IN (SELECT value FROM json_each({ids}))"
    return f"{column} = ANY (translate({ids}, '[]', '{{}}')::bigint[])"


class octet_length(FunctionElement[int]):
    """SQL: the bytes in a text, without reading it. Null on a SQLite too old for that."""

    inherit_cache = True


@compiles(octet_length)
def _compile_octet_length(element: octet_length, compiler: SQLCompiler, **options: Any) -> str:
    version = compiler.dialect.server_version_info
    if compiler.dialect.name == "sqlite" and version and version < (3, 43):
        return "NULL"
    return f"octet_length({compiler.process(element.clauses, **options)})"


def limited(query: S) -> S:
    """Add a `limit` argument, in a form that does not make SQLite plan the query again."""
    return query.limit(arg("limit") + 0)


def _by_key(table: Table) -> ColumnElement[bool]:
    (key,) = table.primary_key
    return key == arg("key_")


@cache
def select_by_key(table: TableOf[R]) -> Query[R]:
    return table.select().where(_by_key(table))


@cache
def delete_by_key(table: Table) -> Statement:
    return table.delete().where(_by_key(table))


@cache
def update_by_key(table: Table, *names: str) -> Statement:
    return table.update().where(_by_key(table)).values({name: arg(name) for name in names})


@cache
def insert_of(table: Table, *names: str) -> Statement:
    defaults = {
        column.name: column.default.arg  # type: ignore[attr-defined]
        for column in table.columns
        if column.default is not None
    }
    return table.insert().inline().values(defaults | {name: arg(name) for name in names})
