"""Add the search index, which starts empty and is filled in the background."""

import sqlalchemy as sa
from alembic import op

revision = "0009"
down_revision = "0008"

ID = sa.BigInteger().with_variant(sa.Integer, "sqlite")

_FTS5 = (
    """
    CREATE VIRTUAL TABLE search_fts USING fts5(
        terms, content = search_entry, content_rowid = id, detail = none, columnsize = 0,
        tokenize = "ascii tokenchars '#@~+'"
    )
    """,
    "CREATE VIRTUAL TABLE search_fts_terms USING fts5vocab(search_fts, instance)",
    """
    CREATE TRIGGER search_insert AFTER INSERT ON search_entry BEGIN
        INSERT INTO search_fts (rowid, terms) VALUES (new.id, new.terms);
    END
    """,
    """
    CREATE TRIGGER search_delete AFTER DELETE ON search_entry BEGIN
        INSERT INTO search_fts (search_fts, rowid, terms) VALUES ('delete', old.id, old.terms);
    END
    """,
)
_BLOCKS = ", ".join(f"'={bits}=' || (id >> {bits})::text" for bits in (8, 12, 16))
_GIN = f"""
    CREATE INDEX search_gin ON search_entry
    USING gin (array_to_tsvector(string_to_array(terms, ' ') || ARRAY[{_BLOCKS}]))
    WITH (gin_pending_list_limit = 256)
"""


def upgrade() -> None:
    op.create_table(
        "search_entry",
        sa.Column("id", ID, primary_key=True),
        sa.Column("task_id", ID, sa.ForeignKey("task.id", ondelete="CASCADE"), nullable=False),
        sa.Column("message_id", ID),
        sa.Column("stamp", sa.String, nullable=False),
        sa.Column("terms", sa.String, nullable=False),
        sqlite_autoincrement=True,
    )
    op.create_index("search_entry_task", "search_entry", ["task_id"])
    unanswered = sa.text("status != 'pending' AND status != 'done'")
    op.create_index(
        "outbox_unanswered",
        "outbox",
        ["status", "id"],
        sqlite_where=unanswered,
        postgresql_where=unanswered,
    )
    connection = op.get_bind()
    if connection.dialect.name != "sqlite":
        connection.exec_driver_sql(_GIN)
        return
    for statement in _FTS5:
        connection.exec_driver_sql(statement)
