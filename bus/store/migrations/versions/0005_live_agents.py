"""Add what live agents need."""

import json
import mimetypes
import zlib
from pathlib import PurePath
from typing import Any

import sqlalchemy as sa
from alembic import op

from bus.base import file_names
from bus.base.git import current_branch, project_root
from bus.store.migrating import rebuild

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    _add_permissions()
    op.add_column(
        "run", sa.Column("spawned_by", sa.BigInteger().with_variant(sa.Integer, "sqlite"))
    )
    for name in ("offered_to", "joined"):
        op.add_column("outbox", sa.Column(name, sa.BigInteger().with_variant(sa.Integer, "sqlite")))
    op.add_column(
        "outbox", sa.Column("steered", sa.Boolean, nullable=False, server_default=sa.false())
    )
    op.add_column("log", sa.Column("transcript", sa.LargeBinary))
    size = sa.BigInteger().with_variant(sa.Integer, "sqlite")
    op.add_column("log", sa.Column("transcript_size", size, nullable=False, server_default="0"))
    op.add_column("log", sa.Column("step", sa.String))
    op.add_column("run", sa.Column("nudges", sa.Integer, nullable=False, server_default="0"))
    op.add_column("dispatcher", sa.Column("warm", sa.String, nullable=False, server_default="[]"))
    for name in ("by_person", "no_reply"):
        op.add_column(
            "outbox", sa.Column(name, sa.Boolean, nullable=False, server_default=sa.false())
        )
    _add_delegation()
    _add_checkouts()
    _add_merges()
    _add_typed_answers_and_fan_out()
    _add_files()
    waits = sa.text("status = 'pending' AND origin IS NOT NULL")
    op.create_index("outbox_chat", "outbox", ["id"], sqlite_where=waits, postgresql_where=waits)
    _add_needs()
    # Last, so that the long texts stay behind every column that was added.
    with rebuild(
        "outbox", last=("answer_schema", "notice", "subject", "error", "body", "response")
    ) as outbox:
        outbox.alter_column("steered", nullable=False)  # any change makes SQLite copy the table


def _add_delegation() -> None:
    for table, name in (("task", "delegates"), ("outbox", "fresh"), ("outbox", "suspended")):
        op.add_column(table, sa.Column(name, sa.Boolean, nullable=False, server_default=sa.false()))
    for name in ("owed_to", "given_to"):
        op.add_column("outbox", sa.Column(name, sa.BigInteger().with_variant(sa.Integer, "sqlite")))
    for name, table, columns in (
        ("task_family", "task", ["root_id", "state"]),
        ("outbox_owed", "outbox", ["owed_to", "status"]),
    ):
        where = sa.text(f"{columns[0]} IS NOT NULL")
        op.create_index(name, table, columns, sqlite_where=where, postgresql_where=where)
    outcomes = (
        "answered failed timeout unverified unusable interrupted session_lost context_full "
        "rate_limited logged_out cancelled released delegated"
    )
    check = f"outcome = ANY ('{{{outcomes.replace(' ', ',')}}}')"
    if op.get_bind().dialect.name == "sqlite":
        check = " OR ".join(f"outcome = '{word}'" for word in outcomes.split())
    with rebuild("run") as run:
        run.drop_constraint("run_outcome")
        run.create_check_constraint("run_outcome", check)


def _add_checkouts() -> None:
    big = sa.BigInteger().with_variant(sa.Integer, "sqlite")
    states = ("empty", "unmerged", "merged", "kept", "discarded")
    checkout = op.create_table(
        "checkout",
        sa.Column("id", big, sa.ForeignKey("task.id", ondelete="CASCADE"), primary_key=True),
        sa.Column("repository", sa.String, nullable=False),
        sa.Column("branch", sa.String, nullable=False),
        sa.Column("base", sa.String),
        sa.Column("base_task_id", big),
        sa.Column("start", sa.String),
        sa.Column("head", sa.String),
        sa.Column("span", sa.String),
        sa.Column("reviewed", sa.String),
        sa.Column("files", sa.Integer, nullable=False),
        sa.Column("added", big, nullable=False),
        sa.Column("removed", big, nullable=False),
        sa.Column("state", sa.String, nullable=False),
        sa.CheckConstraint(" OR ".join(f"state = '{word}'" for word in states), "checkout_state"),
    )
    where = sa.text("state = 'unmerged'")
    op.create_index(
        "checkout_unmerged", "checkout", ["id"], sqlite_where=where, postgresql_where=where
    )
    op.add_column("outbox", sa.Column("changes", sa.String))
    # Earlier worktrees started from their project's HEAD, and any of them may hold work.
    earlier = sa.text(
        "SELECT task.id, worktree, branch, path, role FROM task "
        'JOIN board ON board.id = task.board_id JOIN "column" ON "column".id = task.column_id '
        "WHERE worktree IS NOT NULL AND branch IS NOT NULL"
    )
    for task in op.get_bind().execute(earlier).all():
        folder = task.path or task.worktree
        repository = project_root(task.worktree) or project_root(folder) or folder
        row = {"id": task.id, "repository": repository, "branch": task.branch}
        row |= {"base": current_branch(repository), "files": 0, "added": 0, "removed": 0}
        op.bulk_insert(checkout, [row | {"state": "kept" if task.role == "done" else "unmerged"}])


def _add_merges() -> None:
    big = sa.BigInteger().with_variant(sa.Integer, "sqlite")
    states = "queued merging waiting sent_back needs_person merged cancelled discarding"
    check = " OR ".join(f"state = '{word}'" for word in states.split())
    op.create_table(
        "merge",
        sa.Column("id", big, sa.ForeignKey("checkout.id", ondelete="CASCADE"), primary_key=True),
        sa.Column("state", sa.String, nullable=False),
        sa.Column("open", sa.Boolean, nullable=False),
        sa.Column("asked_by", sa.String, nullable=False),
        sa.Column("asked_at", sa.Double, nullable=False),
        sa.Column("token", sa.String),
        sa.Column("verified", sa.String),
        sa.Column("returns", sa.Integer, nullable=False),
        sa.Column("sent_at", sa.String),
        *(sa.Column(name, big) for name in ("message_id", "owed_to", "given_to")),
        *(sa.Column(name, sa.String, nullable=False) for name in ("fixes", "conflicts", "detail")),
        sa.CheckConstraint(check, "merge_state"),
    )
    on_sqlite, on_postgres = sa.text("open = 1"), sa.text("open")
    op.create_index(
        "merge_open", "merge", ["asked_at"], sqlite_where=on_sqlite, postgresql_where=on_postgres
    )
    owed = sa.text("owed_to IS NOT NULL")
    op.create_index("merge_owed", "merge", ["owed_to"], sqlite_where=owed, postgresql_where=owed)
    op.add_column(
        "task", sa.Column("merging", sa.Boolean, nullable=False, server_default=sa.false())
    )


def _add_typed_answers_and_fan_out() -> None:
    for name in ("answer_schema", "notice"):
        op.add_column("outbox", sa.Column(name, sa.String))
    for table, name in (("task", "fans_out"), ("wait", "either")):
        op.add_column(table, sa.Column(name, sa.Boolean, nullable=False, server_default=sa.false()))


def _add_needs() -> None:
    op.add_column("task", sa.Column("stopped_at", sa.Double))
    for name, table, columns, condition in (
        ("task_stopped", "task", ["idle_state", "stopped_at"], "stopped_at IS NOT NULL"),
        ("delivery_failing", "delivery", ["id"], "status = 'pending' AND attempts > 0"),
    ):
        where = sa.text(condition)
        op.create_index(name, table, columns, sqlite_where=where, postgresql_where=where)
    op.execute(
        "UPDATE task SET stopped_at = moved_at "
        "WHERE NOT removed AND (state = 'failed' OR idle_state = 'waiting') "
        """AND column_id NOT IN (SELECT id FROM "column" WHERE role = 'done')"""
    )


def _add_files() -> None:
    big = sa.BigInteger().with_variant(sa.Integer, "sqlite")
    file = op.create_table(
        "file",
        sa.Column("id", sa.String, primary_key=True),
        sa.Column("name", sa.String, nullable=False),
        sa.Column("media_type", sa.String, nullable=False),
        sa.Column("size", big, nullable=False),
        sa.Column("checksum", big),
        sa.Column("uploader", sa.String, nullable=False),
        sa.Column("expires_at", sa.Double),
    )
    chunk = op.create_table(
        "chunk",
        sa.Column(
            "file_id", sa.String, sa.ForeignKey("file.id", ondelete="CASCADE"), primary_key=True
        ),
        sa.Column("start", big, primary_key=True),
        sa.Column("data", sa.LargeBinary, nullable=False),
    )
    for table, name in (("outbox", "files"), ("outbox", "response_files"), ("run", "files")):
        op.add_column(table, sa.Column(name, sa.String))
    op.add_column("attachment", sa.Column("file_id", sa.String))
    _move_attachments(file, chunk)
    with rebuild("attachment") as batch:
        batch.drop_column("name")
        batch.drop_column("content")
        batch.alter_column("file_id", nullable=False)
        batch.alter_column("message_id", nullable=True)
        batch.add_column(sa.Column("task_id", big))
        batch.create_foreign_key(
            "attachment_task_id_fkey", "task", ["task_id"], ["id"], ondelete="CASCADE"
        )
        batch.create_foreign_key("attachment_file_id_fkey", "file", ["file_id"], ["id"])
    op.create_index("attachment_file", "attachment", ["file_id", "message_id"], unique=True)
    where = sa.text("task_id IS NOT NULL")
    op.create_index(
        "attachment_task", "attachment", ["task_id"], sqlite_where=where, postgresql_where=where
    )


def _move_attachments(file: sa.Table, chunk: sa.Table) -> None:
    """Turn each attachment into a file, with one in memory at a time."""

    def run(statement: str, **values: object) -> sa.CursorResult[*tuple[Any, ...]]:
        return op.get_bind().execute(sa.text(statement), values)

    listed: dict[int, list[dict[str, object]]] = {}
    for id, message, name in run("SELECT id, message_id, name FROM attachment ORDER BY id").all():
        data = run("SELECT content FROM attachment WHERE id = :id", id=id).scalar_one()
        name, file_id = file_names.clean(name), file_names.new_id()
        kind = mimetypes.guess_type(f"a{PurePath(name).suffix}")[0] or "application/octet-stream"
        fields = {"id": file_id, "name": name, "media_type": kind, "size": len(data)}
        listed.setdefault(message, []).append(fields)
        op.bulk_insert(file, [fields | {"checksum": zlib.crc32(data), "uploader": "bus"}])
        for at in range(0, len(data), 2**18):
            op.bulk_insert(
                chunk, [{"file_id": file_id, "start": at, "data": data[at : at + 2**18]}]
            )
        moved = "UPDATE attachment SET file_id = :file_id, content = '' WHERE id = :id"
        run(moved, id=id, file_id=file_id)
    for message, files in listed.items():
        run("UPDATE outbox SET files = :files WHERE id = :id", id=message, files=json.dumps(files))


def _add_permissions() -> None:
    kinds = ("question", "review", "gate", "permission")
    with rebuild("decision") as batch:
        batch.add_column(sa.Column("permission", sa.String))
        batch.add_column(sa.Column("used_by", sa.String))
        batch.drop_constraint("decision_kind", type_="check")
        batch.create_check_constraint("decision_kind", " OR ".join(f"kind = '{k}'" for k in kinds))
    with rebuild("wait") as batch:
        batch.alter_column("expires_at", nullable=True)
