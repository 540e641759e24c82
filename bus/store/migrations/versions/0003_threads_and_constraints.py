"""A table for mirrored threads."""

import sqlalchemy as sa
from alembic import op

from bus.store.migrating import rebuild

revision = "0003"
down_revision = "0002"

ID = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
MOVED = ("source", "handle", "url", "last_message", "trouble")


def upgrade() -> None:
    op.create_table(
        "thread",
        sa.Column("id", ID, nullable=False),
        *(sa.Column(name, sa.String()) for name in ("external_id", *MOVED)),
        sa.ForeignKeyConstraint(["id"], ["task.id"], ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("id"),
    )
    op.execute(
        f"INSERT INTO thread SELECT id, thread, {', '.join(MOVED)} FROM task WHERE kind = 'thread'"
    )
    with rebuild("task") as task:
        task.drop_index("task_thread")
        task.drop_index("task_handle")
        for name in ("thread", *MOVED):
            task.drop_column(name)
    _index("thread", "external_id", unique=True)
    _index("thread", "handle", unique=True)


def _index(table: str, column: str, *, unique: bool = False) -> None:
    """Index the rows in which a column is set."""
    where = sa.text(f"{column} IS NOT NULL")
    op.create_index(
        f"{table}_{column.removesuffix('_id')}",
        table,
        [column],
        unique=unique,
        sqlite_where=where,
        postgresql_where=where,
    )
