"""Add what live agents need."""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    op.add_column(
        "run", sa.Column("spawned_by", sa.BigInteger().with_variant(sa.Integer, "sqlite"))
    )
    for name in ("offered_to", "joined"):
        op.add_column("outbox", sa.Column(name, sa.BigInteger().with_variant(sa.Integer, "sqlite")))
    op.add_column(
        "outbox", sa.Column("steered", sa.Boolean, nullable=False, server_default=sa.false())
    )
    op.add_column("run", sa.Column("nudges", sa.Integer, nullable=False, server_default="0"))
    op.add_column("dispatcher", sa.Column("warm", sa.String, nullable=False, server_default="[]"))
    op.add_column(
        "outbox", sa.Column("by_person", sa.Boolean, nullable=False, server_default=sa.false())
    )
