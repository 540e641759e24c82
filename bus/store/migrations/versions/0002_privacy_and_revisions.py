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
    op.create_table(
        "revision",
        sa.Column("id", ID, nullable=False),
        sa.Column("task_id", ID, nullable=False),
        sa.Column("field", sa.String(), nullable=False),
        sa.Column("replaced_at", sa.Double(), nullable=False),
        sa.Column("replaced_by", sa.String(), nullable=False),
        sa.Column("clashed", sa.Boolean(), nullable=False),
        sa.Column("text", sa.String(), nullable=False),
        sa.ForeignKeyConstraint(["task_id"], ["task.id"], ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("id"),
        sqlite_autoincrement=True,
    )
    op.create_index("revision_task", "revision", ["task_id", "id"])
