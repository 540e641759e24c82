"""Private conversations, cards that a person has touched, and cards' earlier texts."""

import json

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"

ID = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def upgrade() -> None:
    op.add_column(
        "task", sa.Column("touched", sa.Boolean(), nullable=False, server_default=sa.false())
    )
    op.add_column("task", sa.Column("private_to", sa.String()))
    op.add_column("task", sa.Column("pending_from", ID))
    op.add_column("task", sa.Column("awaited_id", ID))
    op.add_column("outbox", sa.Column("private_to", sa.String()))
    op.add_column("outbox", sa.Column("trail", sa.String()))
    op.add_column("bot", sa.Column("handled_id", ID))
    op.add_column(
        "outbox", sa.Column("by_token", sa.Boolean(), nullable=False, server_default=sa.false())
    )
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
    op.execute(
        "UPDATE outbox SET by_token = TRUE"
        " WHERE status <> 'done' AND from_bot IN (SELECT bot FROM token)"
    )
    _mark_touched_cards()
    _mark_private_conversations()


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


# Pairs of a task and a request that it led to: by delegation, or by coming after it.
_LED_TO = """
    SELECT parent_id, id FROM task WHERE parent_id IS NOT NULL AND kind = 'request'
    UNION ALL
    SELECT dependency.task_id, task.id FROM dependency
    JOIN outbox ON outbox.id = dependency.message_id
    JOIN task ON task.id = outbox.task_id AND task.kind = 'request'
"""
_FROM_CHATS = """
    SELECT outbox.origin, outbox.from_bot, task.id, hermes.id FROM outbox
    JOIN task ON task.id = outbox.task_id AND task.kind = 'request'
    LEFT JOIN task AS hermes ON hermes.id = task.parent_id AND hermes.source = 'hermes'
    WHERE outbox.origin IS NOT NULL ORDER BY outbox.id
"""


def _mark_private_conversations() -> None:
    """Requests from a private Telegram chat, the session that sent them, and all they led to."""
    database = op.get_bind()
    private: dict[int, str] = {}
    for text, sender, *task_ids in database.execute(sa.text(_FROM_CHATS)):
        origin = json.loads(text)
        if origin["chat"] > 0:
            name = f"telegram/{origin['chat']}/{origin.get('heard_by') or sender}/"
            for id in filter(None, task_ids):
                private.setdefault(id, name)
    if not private:
        return
    led_to: dict[int, list[int]] = {}
    for earlier, later in database.execute(sa.text(_LED_TO)):
        led_to.setdefault(earlier, []).append(later)
    found = list(private)
    for id in found:
        for later in led_to.get(id, ()):
            if later not in private:
                private[later] = private[id]
                found.append(later)
    rows = [{"id": id, "name": name} for id, name in private.items()]
    database.execute(sa.text("UPDATE task SET private_to = :name WHERE id = :id"), rows)
    database.execute(sa.text("UPDATE outbox SET private_to = :name WHERE task_id = :id"), rows)
