"""The first tables."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

ID = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def only(condition: str) -> dict[str, Any]:
    """SQLite uses a partial index only for a query that spells its condition the same way."""
    with_booleans = condition.replace("removed = 0", "NOT removed")
    return {"sqlite_where": sa.text(condition), "postgresql_where": sa.text(with_booleans)}


def upgrade() -> None:
    op.create_table(
        "alert",
        sa.Column("id", ID, nullable=False),
        sa.Column("key", sa.String(), nullable=False),
        sa.Column("at", sa.Double(), nullable=False),
        sa.Column("task_id", ID),
        sa.Column("text", sa.String(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
        sa.UniqueConstraint("key"),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "board",
        sa.Column("id", ID, nullable=False),
        sa.Column("name", sa.String(), nullable=False),
        sa.Column("path", sa.String()),
        sa.Column("workflow", sa.String(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
        sa.UniqueConstraint("name"),
        sa.UniqueConstraint("path"),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "bot",
        sa.Column("name", sa.String(), nullable=False),
        sa.Column("paused", sa.String()),
        sa.Column("resumed_at", sa.Double(), nullable=False),
        sa.Column("cooldown_until", sa.Double(), nullable=False),
        sa.Column("rate_limits", sa.Integer(), nullable=False),
        sa.Column("active_at", sa.Double()),
        sa.Column("done", ID, nullable=False),
        sa.Column("failed", ID, nullable=False),
        sa.Column("cancelled", ID, nullable=False),
        sa.Column("abandoned", ID, nullable=False),
        sa.Column("day_ends", sa.Double(), nullable=False),
        sa.Column("tokens", ID, nullable=False),
        sa.Column("cost_usd", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("name"),
    )
    op.create_table(
        "delivery",
        sa.Column("id", ID, nullable=False),
        sa.Column("channel", sa.String(), nullable=False),
        sa.Column("lane", sa.String(), nullable=False),
        sa.Column("kind", sa.String(), nullable=False),
        sa.Column("task_id", ID),
        sa.Column("message_id", ID),
        sa.Column("status", sa.String(), nullable=False),
        sa.Column("attempts", sa.Integer(), nullable=False),
        sa.Column("parts_sent", sa.Integer(), nullable=False),
        sa.Column("sending", sa.Boolean(), nullable=False),
        sa.Column("maybe_doubled", sa.Boolean(), nullable=False),
        sa.Column("created_at", sa.Double(), nullable=False),
        sa.Column("due_at", sa.Double(), nullable=False),
        sa.Column("error", sa.String()),
        sa.Column("payload", sa.String(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
        sqlite_autoincrement=True,
    )
    op.create_index("delivery_dead", "delivery", ["id"], **only("status = 'dead'"))
    op.create_index("delivery_due", "delivery", ["channel", "due_at"], **only("status = 'pending'"))
    op.create_index(
        "delivery_pending", "delivery", ["channel", "lane", "id"], **only("status = 'pending'")
    )
    op.create_index("delivery_task", "delivery", ["task_id"], **only("task_id IS NOT NULL"))
    op.create_table(
        "dispatcher",
        sa.Column("host", sa.String(), nullable=False),
        sa.Column("pid", sa.Integer(), nullable=False),
        sa.Column("started_at", sa.Double(), nullable=False),
        sa.Column("seen_at", sa.Double(), nullable=False),
        sa.Column("in_touch_since", sa.Double(), nullable=False),
        sa.Column("stopped", sa.Boolean(), nullable=False),
        sa.Column("max_workers", sa.Integer(), nullable=False),
        sa.Column("bots", sa.String(), nullable=False),
        sa.Column("search_path", sa.String(), nullable=False),
        sa.Column("checks", sa.String(), nullable=False),
        sa.PrimaryKeyConstraint("host"),
    )
    op.create_table(
        "event",
        sa.Column("id", ID, nullable=False),
        sa.Column("at", sa.Double(), nullable=False),
        sa.Column("kind", sa.String(), nullable=False),
        sa.Column("actor", sa.String(), nullable=False),
        sa.Column("board_id", ID),
        sa.Column("task_id", ID),
        sa.Column("message_id", ID),
        sa.Column("detail", sa.String(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
        sqlite_autoincrement=True,
    )
    op.create_index("event_board", "event", ["board_id", "id"])
    op.create_table(
        "task",
        sa.Column("id", ID, nullable=False),
        sa.Column("kind", sa.String(), nullable=False),
        sa.Column("title", sa.String(), nullable=False),
        sa.Column("note", sa.String()),
        sa.Column("creator", sa.String(), nullable=False),
        sa.Column("assignee", sa.String()),
        sa.Column("created_at", sa.Double(), nullable=False),
        sa.Column("board_id", ID, nullable=False),
        sa.Column("column_id", ID, nullable=False),
        sa.Column("position", sa.Double(), nullable=False),
        sa.Column("moved_at", sa.Double(), nullable=False),
        sa.Column("parent_id", ID),
        sa.Column("root_id", ID),
        sa.Column("removed", sa.Boolean(), nullable=False),
        sa.Column("finished_itself", sa.Boolean(), nullable=False),
        sa.Column("state", sa.String(), nullable=False),
        sa.Column("hold", sa.String()),
        sa.Column("wake_at", sa.Double()),
        sa.Column("rank", sa.Integer(), nullable=False),
        sa.Column("due_at", sa.Double()),
        sa.Column("rest", sa.String(), nullable=False),
        sa.Column("run_id", ID),
        sa.Column("questions", sa.Integer(), nullable=False),
        sa.Column("chat_until", sa.Double()),
        sa.Column("staged", sa.Boolean(), nullable=False),
        sa.Column("stage", sa.String()),
        sa.Column("host", sa.String()),
        sa.Column("worktree", sa.String()),
        sa.Column("branch", sa.String()),
        sa.Column("thread", sa.String()),
        sa.Column("source", sa.String()),
        sa.Column("handle", sa.String()),
        sa.Column("url", sa.String()),
        sa.Column("last_message", sa.String()),
        sa.Column("trouble", sa.String()),
        sa.PrimaryKeyConstraint("id"),
        sqlite_autoincrement=True,
    )
    op.create_index("task_children", "task", ["root_id"], **only("root_id IS NOT NULL"))
    op.create_index("task_handle", "task", ["handle"], unique=True, **only("handle IS NOT NULL"))
    op.create_index(
        "task_queued", "task", ["assignee", "rank", "due_at", "id"], **only("state = 'queued'")
    )
    op.create_index(
        "task_shown", "task", ["column_id", "position"], **only("root_id IS NULL AND removed = 0")
    )
    op.create_index("task_thread", "task", ["thread"], unique=True, **only("thread IS NOT NULL"))
    op.create_index("task_waiting", "task", ["wake_at"], **only("state = 'waiting'"))
    op.create_table(
        "token",
        sa.Column("id", ID, nullable=False),
        sa.Column("bot", sa.String(), nullable=False),
        sa.Column("digest", sa.String(), nullable=False),
        sa.Column("created_at", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
        sa.UniqueConstraint("digest"),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "brief",
        sa.Column("id", ID, nullable=False),
        sa.Column("request", sa.String(), nullable=False),
        sa.Column("refined", sa.String(), nullable=False),
        sa.Column("scope", sa.String(), nullable=False),
        sa.Column("approved_scope", sa.String()),
        sa.Column("returns", sa.Integer(), nullable=False),
        sa.Column("proposed_by", ID),
        sa.ForeignKeyConstraint(["id"], ["task.id"], ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_table(
        "column",
        sa.Column("id", ID, nullable=False),
        sa.Column("board_id", ID, nullable=False),
        sa.Column("name", sa.String(), nullable=False),
        sa.Column("role", sa.String()),
        sa.Column("position", sa.Integer(), nullable=False),
        sa.ForeignKeyConstraint(["board_id"], ["board.id"], ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("id"),
        sa.UniqueConstraint("board_id", "role"),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "decision",
        sa.Column("id", ID, nullable=False),
        sa.Column("task_id", ID, nullable=False),
        sa.Column("message_id", ID),
        sa.Column("kind", sa.String(), nullable=False),
        sa.Column("gate", sa.String()),
        sa.Column("asker", sa.String(), nullable=False),
        sa.Column("status", sa.String(), nullable=False),
        sa.Column("seen", sa.Boolean(), nullable=False),
        sa.Column("created_at", sa.Double(), nullable=False),
        sa.Column("decided_at", sa.Double()),
        sa.Column("decided_by", sa.String()),
        sa.Column("text", sa.String(), nullable=False),
        sa.Column("choices", sa.String(), nullable=False),
        sa.Column("answer", sa.String()),
        sa.Column("feedback", sa.String()),
        sa.Column("document", sa.String()),
        sa.ForeignKeyConstraint(["task_id"], ["task.id"], ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("id"),
        sqlite_autoincrement=True,
    )
    op.create_index("decision_open", "decision", ["id"], **only("status = 'pending'"))
    op.create_index("decision_task", "decision", ["task_id"])
    op.create_table(
        "memo",
        sa.Column("topic", sa.String(), nullable=False),
        sa.Column("key", sa.String(), nullable=False),
        sa.Column("task_id", ID),
        sa.Column("at", sa.Double(), nullable=False),
        sa.Column("value", sa.String(), nullable=False),
        sa.ForeignKeyConstraint(["task_id"], ["task.id"], ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("topic", "key"),
    )
    op.create_index("memo_task", "memo", ["task_id"], **only("task_id IS NOT NULL"))
    op.create_table(
        "outbox",
        sa.Column("id", ID, nullable=False),
        sa.Column("task_id", ID, nullable=False),
        sa.Column("from_bot", sa.String(), nullable=False),
        sa.Column("to_bot", sa.String(), nullable=False),
        sa.Column("status", sa.String(), nullable=False),
        sa.Column("priority", sa.Integer(), nullable=False),
        sa.Column("key", sa.String()),
        sa.Column("cause_id", ID),
        sa.Column("conversation_id", ID),
        sa.Column("hops", sa.Integer(), nullable=False),
        sa.Column("attempts", sa.Integer(), nullable=False),
        sa.Column("interruptions", sa.Integer(), nullable=False),
        sa.Column("dependent", sa.Boolean(), nullable=False),
        sa.Column("attached", sa.Boolean(), nullable=False),
        sa.Column("seen", sa.Boolean(), nullable=False),
        sa.Column("created_at", sa.Double(), nullable=False),
        sa.Column("due_at", sa.Double(), nullable=False),
        sa.Column("retry_at", sa.Double()),
        sa.Column("finished_at", sa.Double()),
        sa.Column("origin", sa.String()),
        sa.Column("subject", sa.String(), nullable=False),
        sa.Column("error", sa.String()),
        sa.Column("body", sa.String(), nullable=False),
        sa.Column("response", sa.String()),
        sa.ForeignKeyConstraint(["task_id"], ["task.id"], ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("id"),
        sqlite_autoincrement=True,
    )
    op.create_index(
        "outbox_caused", "outbox", ["conversation_id"], **only("conversation_id IS NOT NULL")
    )
    op.create_index("outbox_from", "outbox", ["from_bot", "id"])
    op.create_index(
        "outbox_key", "outbox", ["from_bot", "key"], unique=True, **only("key IS NOT NULL")
    )
    op.create_index(
        "outbox_pending", "outbox", ["to_bot", "status", "id"], **only("status = 'pending'")
    )
    op.create_index("outbox_task", "outbox", ["task_id", "id"])
    op.create_index("outbox_to", "outbox", ["to_bot", "id"])
    op.create_table(
        "run",
        sa.Column("id", ID, nullable=False),
        sa.Column("task_id", ID, nullable=False),
        sa.Column("message_id", ID, nullable=False),
        sa.Column("bot", sa.String(), nullable=False),
        sa.Column("secret", sa.String(), nullable=False),
        sa.Column("attempt", sa.Integer(), nullable=False),
        sa.Column("stage", sa.String()),
        sa.Column("host", sa.String()),
        sa.Column("agent", sa.String()),
        sa.Column("lease_until", sa.Double()),
        sa.Column("batched", sa.Boolean(), nullable=False),
        sa.Column("started_at", sa.Double(), nullable=False),
        sa.Column("waiting_since", sa.Double()),
        sa.Column("waited", sa.Double(), nullable=False),
        sa.Column("stop", sa.String()),
        sa.Column("stuck", sa.String()),
        sa.Column("outcome", sa.String()),
        sa.Column("ended_at", sa.Double()),
        sa.Column("session", sa.String()),
        sa.Column("session_totals", sa.String()),
        sa.Column("input_tokens", ID, nullable=False),
        sa.Column("output_tokens", ID, nullable=False),
        sa.Column("cost_usd", sa.Double(), nullable=False),
        sa.Column("verdict", sa.String()),
        sa.Column("receipt", sa.String()),
        sa.Column("findings", sa.String()),
        sa.Column("error", sa.String()),
        sa.Column("draft", sa.String()),
        sa.ForeignKeyConstraint(["task_id"], ["task.id"], ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("id"),
        sqlite_autoincrement=True,
    )
    op.create_index("run_live", "run", ["task_id"], unique=True, **only("outcome IS NULL"))
    op.create_index("run_task", "run", ["task_id"])
    op.create_table(
        "attachment",
        sa.Column("id", ID, nullable=False),
        sa.Column("message_id", ID, nullable=False),
        sa.Column("name", sa.String(), nullable=False),
        sa.Column("content", sa.LargeBinary(), nullable=False),
        sa.ForeignKeyConstraint(["message_id"], ["outbox.id"], ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("id"),
        sqlite_autoincrement=True,
    )
    op.create_index("attachment_message", "attachment", ["message_id"])
    op.create_table(
        "dependency",
        sa.Column("message_id", ID, nullable=False),
        sa.Column("task_id", ID, nullable=False),
        sa.ForeignKeyConstraint(["message_id"], ["outbox.id"], ondelete="CASCADE"),
        sa.ForeignKeyConstraint(["task_id"], ["task.id"], ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("message_id", "task_id"),
    )
    op.create_index("dependency_task", "dependency", ["task_id"])
    op.create_table(
        "log",
        sa.Column("id", ID, nullable=False),
        sa.Column("stdout", sa.LargeBinary(), nullable=False),
        sa.Column("stderr", sa.LargeBinary(), nullable=False),
        sa.Column("stdout_size", ID, nullable=False),
        sa.Column("stderr_size", ID, nullable=False),
        sa.Column("saved_at", sa.Double(), nullable=False),
        sa.ForeignKeyConstraint(["id"], ["run.id"], ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_table(
        "wait",
        sa.Column("id", ID, nullable=False),
        sa.Column("run_id", ID, nullable=False),
        sa.Column("message_id", ID),
        sa.Column("decision_id", ID),
        sa.Column("expires_at", sa.Double(), nullable=False),
        sa.ForeignKeyConstraint(["run_id"], ["run.id"], ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("id"),
        sqlite_autoincrement=True,
    )
    op.create_index("wait_run", "wait", ["run_id"])
