"""A table for mirrored threads, and foreign keys and checks for the rest."""

import sqlalchemy as sa
from alembic import op
from alembic.operations import BatchOperations

from bus.store.migrating import rebuild

revision = "0003"
down_revision = "0002"

ID = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
MOVED = ("source", "handle", "url", "last_message", "trouble")
VOCABULARIES = {
    "board": {"workflow": "simple staged"},
    "column": {"role": "todo refine scoped approved doing review done"},
    "task": {
        "kind": "request card thread",
        "state": "idle queued running waiting failed cancelled done",
        "stage": "refine split develop validate",
    },
    "revision": {"field": "title note request refined scope"},
    "outbox": {"status": "pending done failed cancelled abandoned"},
    "run": {
        "outcome": "answered failed timeout unverified unusable interrupted session_lost "
        "rate_limited logged_out cancelled released"
    },
    "delivery": {"status": "pending done dead"},
    "decision": {"kind": "question review gate", "status": "pending done cancelled"},
}
CHECKS = {
    "outbox": {
        "finished": "(status = 'pending') = (finished_at IS NULL)",
        "answered": "(status = 'done') = (response IS NOT NULL)",
    },
    "run": {"ended": "(outcome IS NULL) = (ended_at IS NULL)"},
    "decision": {
        "decided": "(status = 'pending') = (decided_at IS NULL)",
        "answered": "(status = 'done') = (answer IS NOT NULL)",
    },
}
# Each is cleared when the row that it names is deleted: table, column, that row's table, index.
LINKS = (
    ("brief", "proposed_by", "run", "brief_proposer"),
    ("decision", "message_id", "outbox", "decision_message"),
    ("wait", "message_id", "outbox", "wait_message"),
    ("wait", "decision_id", "decision", "wait_decision"),
)
LONG_TEXTS = ("subject", "error", "body", "response")


def upgrade() -> None:
    _copy_threads()
    _repair()
    op.add_column("decision", sa.Column("column_id", ID))
    op.create_index("column_board", "column", ["board_id", "id"], unique=True)
    for table in (*VOCABULARIES, "brief", "wait"):
        with rebuild(table, last=LONG_TEXTS if table == "outbox" else ()) as batch:
            _constrain(table, batch)
            if table == "task":
                _reshape_task(batch)
    for _, column, _, index in LINKS:
        _index(index, column)
    _index("task_worktree", "host", where_set="worktree")


def _copy_threads() -> None:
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
    _index("thread_external", "external_id", unique=True)
    _index("thread_handle", "handle", unique=True)


def _repair() -> None:
    """Mend the rows that would break a new constraint. None is deleted."""
    for table, column, parent, *_ in (*LINKS, ("task", "root_id", "task")):
        op.execute(
            f"UPDATE {table} SET {column} = NULL WHERE {column} IS NOT NULL AND NOT EXISTS"
            f" (SELECT 1 FROM {parent} AS parent WHERE parent.id = {table}.{column})"
        )
    op.execute("""UPDATE "column" SET role = NULL WHERE role = ''""")
    own_columns = 'SELECT id FROM "column" WHERE board_id = task.board_id'
    op.execute(
        f"UPDATE task SET column_id = ({own_columns} ORDER BY position LIMIT 1)"
        f" WHERE NOT EXISTS ({own_columns} AND id = task.column_id)"
    )
    op.execute("UPDATE outbox SET response = '' WHERE status = 'done' AND response IS NULL")


def _constrain(table: str, batch: BatchOperations) -> None:
    on_sqlite = op.get_bind().dialect.name == "sqlite"
    for column, words in VOCABULARIES.get(table, {}).items():
        # Each store gets the form that it checks fastest. IN is slow on both.
        choices = " OR ".join(f"{column} = '{word}'" for word in words.split())
        array = f"{column} = ANY ('{{{words.replace(' ', ',')}}}')"
        batch.create_check_constraint(f"{table}_{column}", choices if on_sqlite else array)
    for name, condition in CHECKS.get(table, {}).items():
        batch.create_check_constraint(f"{table}_{name}", condition)
    for child, column, parent, _ in LINKS:
        if child == table:
            name = f"{table}_{column}_fkey"
            batch.create_foreign_key(name, parent, [column], ["id"], ondelete="SET NULL")


def _reshape_task(task: BatchOperations) -> None:
    task.drop_index("task_thread")
    task.drop_index("task_handle")
    for name in ("thread", *MOVED):
        task.drop_column(name)
    task.alter_column("rest", new_column_name="idle_state")
    task.create_foreign_key(
        "task_board_id_column_id_fkey", "column", ["board_id", "column_id"], ["board_id", "id"]
    )
    task.create_foreign_key(
        "task_root_id_fkey", "task", ["root_id"], ["id"], deferrable=True, initially="DEFERRED"
    )


def _index(name: str, column: str, *, where_set: str = "", unique: bool = False) -> None:
    """Index only the rows in which `where_set`, or else the column itself, is not null."""
    table, where = name.partition("_")[0], sa.text(f"{where_set or column} IS NOT NULL")
    op.create_index(
        name, table, [column], unique=unique, sqlite_where=where, postgresql_where=where
    )
