"""Record the messages that came over A2A, and the questions that are put to their senders."""

import sqlalchemy as sa
from alembic import op

revision = "0008"
down_revision = "0007"

ID = sa.BigInteger().with_variant(sa.Integer, "sqlite")


def upgrade() -> None:
    op.add_column("decision", sa.Column("put_to", sa.String))
    texts = ("caller", "bot", "context", "message_id", "digest", "answers")
    op.create_table(
        "a2a_task",
        sa.Column("id", ID, sa.ForeignKey("outbox.id", ondelete="CASCADE"), primary_key=True),
        *(sa.Column(name, sa.String, nullable=False) for name in texts),
    )
    op.create_index("a2a_task_context", "a2a_task", ["caller", "bot", "context", "id"])
