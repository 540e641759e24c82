"""Static types for rows. At run time a row is a plain named tuple of its statement's columns.

A table's row has the type of its model, so a column is declared once:

    tx.get(TASK, id)                                  TaskRow | None
    tx.require(TASK, id)                              TaskRow
    tx.all(TASK.select().where(...))                  list[TaskRow]
    tx.all(only(TASK.select(), "id", "title"))        list[TaskRow], with only those columns read
    tx.all(select_as(Header, select(...).join(...)))  list[Header], a NamedTuple of your own

mypy misses a column that `only` left out. Nor does it check the columns given to `tx.update` and
`tx.insert`, so a test does.
"""

from typing import TYPE_CHECKING, Any, Generic, NamedTuple, TypeVar, cast

from sqlalchemy import Select, Table

R = TypeVar("R")
N = TypeVar("N", bound=NamedTuple)

if TYPE_CHECKING:

    class Query(Select[Any], Generic[R]):
        """A query whose rows have the type R."""

    class TableOf(Table, Generic[R]):
        """A table whose rows have the type R."""

        def select(self) -> Query[R]: ...

else:

    class Query(Generic[R]): ...

    class TableOf(Generic[R]): ...


def only(query: Query[R], *names: str) -> Query[R]:
    """Select only the named columns, as the others may be large. The rows lack the rest."""
    return cast(Query[R], query.with_only_columns(*query.selected_columns[names]))


def select_as(row_type: type[N], query: "Select[*tuple[Any, ...]]") -> Query[N]:
    """Give a type to a query that joins tables or computes columns."""
    if (selected := tuple(query.selected_columns.keys())) != row_type._fields:
        raise TypeError(f"{row_type.__name__} does not have the columns {selected}")
    return cast(Query[N], query)
