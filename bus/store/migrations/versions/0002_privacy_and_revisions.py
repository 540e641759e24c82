"""Private conversations, cards that a person has touched, and cards' earlier texts."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"

ID = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def upgrade() -> None:
    # With defaults, so that a program of the last release can go on writing until it restarts.
    op.add_column(
        "task", sa.Column("touched", sa.Boolean(), nullable=False, server_default=sa.false())
    )
    op.add_column("task", sa.Column("private_to", sa.String()))
    op.add_column("outbox", sa.Column("private_to", sa.String()))
    op.add_column("outbox", sa.Column("trail", sa.String()))
    op.add_column("bot", sa.Column("handled_id", ID))
    op.create_table(
        "revision",
        sa.Column("id", ID, nullable=False),
        sa.Column("task_id", ID, nullable=False),
        sa.Column("field", sa.String(), nullable=False),
        sa.Column("at", sa.Double(), nullable=False),
        sa.Column("author", sa.String(), nullable=False),
        sa.Column("by_person", sa.Boolean(), nullable=False),
        sa.Column("applied", sa.Boolean(), nullable=False),
        sa.Column("clashed", sa.Boolean(), nullable=False),
        sa.Column("text", sa.String(), nullable=False),
        sa.ForeignKeyConstraint(["task_id"], ["task.id"], ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("id"),
        sqlite_autoincrement=True,
    )
    op.create_index("revision_task", "revision", ["task_id", "id"])
    _mark_touched_cards()


def _mark_touched_cards() -> None:
    # Events expire, so a card also counts if it has a note, or stands where only a person puts it.
    op.execute(
        """
        UPDATE task SET touched = TRUE
        WHERE id IN (
                SELECT task_id FROM event
                WHERE (actor = 'operator' OR substr(actor, 1, 3) = 'tg-')
                    AND kind IN ('moved', 'noted', 'changed')
            )
            OR id IN (SELECT task_id FROM decision WHERE kind <> 'gate' AND answer IS NOT NULL
                AND (feedback IS NOT NULL OR choices = '[]'))
            OR note NOT LIKE 'For %'
            OR column_id IN (SELECT id FROM "column" WHERE role IS NULL)
            OR (kind = 'request' AND NOT finished_itself
                AND column_id IN (SELECT id FROM "column" WHERE role = 'done'))
        """
    )
