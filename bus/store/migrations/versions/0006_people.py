"""Tokens for people, which may be read-only, and an index of who did what to each card."""

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    for name in ("person", "read_only"):
        op.add_column(
            "token", sa.Column(name, sa.Boolean(), nullable=False, server_default=sa.false())
        )
    acts = sa.text("kind IN ('moved', 'decided', 'noted', 'changed', 'cancelled', 'removed')")
    op.create_index(
        "event_act", "event", ["task_id", "id"], sqlite_where=acts, postgresql_where=acts
    )
