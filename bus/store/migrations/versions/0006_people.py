"""Tokens for people, which may be read-only."""

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    for name in ("person", "read_only"):
        op.add_column(
            "token", sa.Column(name, sa.Boolean(), nullable=False, server_default=sa.false())
        )
