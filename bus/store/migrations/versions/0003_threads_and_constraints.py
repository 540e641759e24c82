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
    op.add_column("decision", sa.Column("column_id", ID))
    _index("thread_external", "external_id", unique=True)
    _index("thread_handle", "handle", unique=True)
    _index("task_worktree", "host", where_set="worktree")


def _index(name: str, column: str, *, where_set: str = "", unique: bool = False) -> None:
    """Index only the rows in which `where_set`, or else the column itself, is not null."""
    table, where = name.partition("_")[0], sa.text(f"{where_set or column} IS NOT NULL")
    op.create_index(
        name, table, [column], unique=unique, sqlite_where=where, postgresql_where=where
    )
