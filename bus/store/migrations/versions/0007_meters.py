"""Add meters of tokens and cost, and count the runs that the database already holds."""

import sqlalchemy as sa
from alembic import op

revision = "0007"
down_revision = "0006"

ID = sa.BigInteger().with_variant(sa.Integer, "sqlite")  # also for counts

_WITH_SPENDING = """
    WITH spending AS (
        SELECT run.bot, outbox.from_bot AS sender, task.board_id, outbox.private_to,
            run.ended_at AS at, run.input_tokens + run.output_tokens AS tokens, run.cost_usd,
            CASE WHEN run.cost_usd = 0 THEN 1 ELSE 0 END AS unpriced
        FROM run
        JOIN outbox ON outbox.id = run.message_id
        JOIN task ON task.id = run.task_id
        WHERE run.ended_at IS NOT NULL AND (
            run.input_tokens + run.output_tokens > 0 OR run.cost_usd > 0
            OR run.agent IS NOT NULL AND run.outcome IN ('answered', 'delegated', 'unverified')
        )
    )
"""
_FILL_METERS = f"""
    INSERT INTO meter (bot, sender, board_id, private_to, first_at, last_at)
    {_WITH_SPENDING}
    SELECT bot, sender, board_id, private_to, min(at), max(at)
    FROM spending GROUP BY bot, sender, board_id, private_to
"""
_FILL_READINGS = f"""
    INSERT INTO reading (meter_id, at, runs, tokens, cost_usd, unpriced_runs, unpriced_tokens)
    {_WITH_SPENDING}
    SELECT meter.id, at, sum(count(*)) OVER so_far, sum(sum(tokens)) OVER so_far,
        sum(sum(cost_usd)) OVER so_far, sum(sum(unpriced)) OVER so_far,
        sum(sum(unpriced * tokens)) OVER so_far
    FROM spending
    JOIN meter ON meter.bot = spending.bot AND meter.sender = spending.sender
        AND meter.board_id = spending.board_id
        AND coalesce(meter.private_to, '') = coalesce(spending.private_to, '')
    GROUP BY meter.id, at
    WINDOW so_far AS (PARTITION BY meter.id ORDER BY at)
"""


def upgrade() -> None:
    op.create_table(
        "meter",
        sa.Column("id", ID, primary_key=True),
        sa.Column("bot", sa.String, nullable=False),
        sa.Column("sender", sa.String, nullable=False),
        sa.Column("board_id", ID, sa.ForeignKey("board.id"), nullable=False),
        sa.Column("private_to", sa.String),
        sa.Column("first_at", sa.Double, nullable=False),
        sa.Column("last_at", sa.Double, nullable=False),
        sqlite_autoincrement=True,
    )
    op.create_index("meter_route", "meter", ["board_id", "bot", "sender"])
    op.create_table(
        "reading",
        sa.Column("meter_id", ID, sa.ForeignKey("meter.id", ondelete="CASCADE"), primary_key=True),
        sa.Column("at", sa.Double, primary_key=True),
        sa.Column("runs", ID, nullable=False),
        sa.Column("tokens", ID, nullable=False),
        sa.Column("cost_usd", sa.Double, nullable=False),
        sa.Column("unpriced_runs", ID, nullable=False),
        sa.Column("unpriced_tokens", ID, nullable=False),
    )
    op.execute(_FILL_METERS)
    op.execute(_FILL_READINGS)
