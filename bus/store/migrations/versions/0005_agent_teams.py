"""Add what a team of agents needs.

That is permissions, live turns, delegation, worktrees, merges, typed answers, fan-out, files,
progress in chats, and the list of what needs a person.
"""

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

ID = sa.BigInteger().with_variant(sa.Integer, "sqlite")  # also for sizes


def upgrade() -> None:
    _add_permissions()
    _add_live_turns()
    _add_delegation()
    _add_checkouts()
    _add_merges()
    _add_typed_answers_and_fan_out()
    _add_files()
    _index_where("outbox_chat", "outbox", ["id"], "status = 'pending' AND origin IS NOT NULL")
    _add_needs()
    # Last, so that the long texts stay behind every column that was added.
    with rebuild(
        "outbox", last=("answer_schema", "notice", "subject", "error", "body", "response")
    ) as outbox:
        outbox.alter_column("steered", nullable=False)  # any change makes SQLite copy the table


def _add_columns(table: str, kind: sa.types.TypeEngine[Any], *names: str) -> None:
    for name in names:
        op.add_column(table, sa.Column(name, kind))


def _add_flags(table: str, *names: str) -> None:
    for name in names:
        op.add_column(table, sa.Column(name, sa.Boolean, nullable=False, server_default=sa.false()))


def _index_where(name: str, table: str, columns: list[str], condition: str) -> None:
    where = sa.text(condition)
    op.create_index(name, table, columns, sqlite_where=where, postgresql_where=where)


def _one_of(column: str, words: str) -> str:
    return " OR ".join(f"{column} = '{word}'" for word in words.split())


def _add_permissions() -> None:
    kinds = "question review gate permission"
    with rebuild("decision") as batch:
        batch.add_column(sa.Column("permission", sa.String))
        batch.add_column(sa.Column("used_by", sa.String))
        batch.drop_constraint("decision_kind", type_="check")
        batch.create_check_constraint("decision_kind", _one_of("kind", kinds))
    with rebuild("wait") as batch:
        batch.alter_column("expires_at", nullable=True)


def _add_live_turns() -> None:
    _add_columns("run", ID, "spawned_by")
    op.add_column("run", sa.Column("nudges", sa.Integer, nullable=False, server_default="0"))
    _add_columns("outbox", ID, "offered_to", "joined")
    _add_flags("outbox", "steered", "by_person", "no_reply")
    _add_columns("log", sa.LargeBinary(), "transcript")
    op.add_column("log", sa.Column("transcript_size", ID, nullable=False, server_default="0"))
    _add_columns("log", sa.String(), "step")
    op.add_column("dispatcher", sa.Column("warm", sa.String, nullable=False, server_default="[]"))


def _add_delegation() -> None:
    _add_flags("task", "delegates")
    _add_flags("outbox", "fresh", "suspended")
    _add_columns("outbox", ID, "owed_to", "given_to")
    _index_where("task_family", "task", ["root_id", "state"], "root_id IS NOT NULL")
    _index_where("outbox_owed", "outbox", ["owed_to", "status"], "owed_to IS NOT NULL")
    outcomes = (
        "answered failed timeout unverified unusable interrupted session_lost context_full "
        "rate_limited logged_out cancelled released delegated"
    )
    check = f"outcome = ANY ('{{{outcomes.replace(' ', ',')}}}')"
    if op.get_bind().dialect.name == "sqlite":
        check = _one_of("outcome", outcomes)
    with rebuild("run") as run:
        run.drop_constraint("run_outcome")
        run.create_check_constraint("run_outcome", check)


def _add_checkouts() -> None:
    states = "empty unmerged merged kept discarded"
    checkout = op.create_table(
        "checkout",
        sa.Column("id", ID, sa.ForeignKey("task.id", ondelete="CASCADE"), primary_key=True),
        sa.Column("repository", sa.String, nullable=False),
        sa.Column("branch", sa.String, nullable=False),
        sa.Column("base", sa.String),
        sa.Column("base_task_id", ID),
        sa.Column("start", sa.String),
        sa.Column("head", sa.String),
        sa.Column("span", sa.String),
        sa.Column("reviewed", sa.String),
        sa.Column("files", sa.Integer, nullable=False),
        sa.Column("added", ID, nullable=False),
        sa.Column("removed", ID, nullable=False),
        sa.Column("state", sa.String, nullable=False),
        sa.CheckConstraint(_one_of("state", states), "checkout_state"),
    )
    _index_where("checkout_unmerged", "checkout", ["id"], "state = 'unmerged'")
    _add_columns("outbox", sa.String(), "changes")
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
    states = "queued merging waiting sent_back needs_person merged cancelled discarding"
    op.create_table(
        "merge",
        sa.Column("id", ID, sa.ForeignKey("checkout.id", ondelete="CASCADE"), primary_key=True),
        sa.Column("state", sa.String, nullable=False),
        sa.Column("open", sa.Boolean, nullable=False),
        sa.Column("asked_by", sa.String, nullable=False),
        sa.Column("asked_at", sa.Double, nullable=False),
        sa.Column("token", sa.String),
        sa.Column("verified", sa.String),
        sa.Column("returns", sa.Integer, nullable=False),
        sa.Column("sent_at", sa.String),
        *(sa.Column(name, ID) for name in ("message_id", "owed_to", "given_to")),
        *(sa.Column(name, sa.String, nullable=False) for name in ("fixes", "conflicts", "detail")),
        sa.CheckConstraint(_one_of("state", states), "merge_state"),
    )
    on_sqlite, on_postgres = sa.text("open = 1"), sa.text("open")
    op.create_index(
        "merge_open", "merge", ["asked_at"], sqlite_where=on_sqlite, postgresql_where=on_postgres
    )
    _index_where("merge_owed", "merge", ["owed_to"], "owed_to IS NOT NULL")
    _add_flags("task", "merging")


def _add_typed_answers_and_fan_out() -> None:
    _add_columns("outbox", sa.String(), "answer_schema", "notice")
    _add_flags("task", "fans_out")
    _add_flags("wait", "either")


def _add_needs() -> None:
    _add_columns("task", sa.Double(), "stopped_at")
    _index_where("task_stopped", "task", ["idle_state", "stopped_at"], "stopped_at IS NOT NULL")
    _index_where("delivery_failing", "delivery", ["id"], "status = 'pending' AND attempts > 0")
    op.execute(
        "UPDATE task SET stopped_at = moved_at "
        "WHERE NOT removed AND (state = 'failed' OR idle_state = 'waiting') "
        """AND column_id NOT IN (SELECT id FROM "column" WHERE role = 'done')"""
    )


def _add_files() -> None:
    file = op.create_table(
        "file",
        sa.Column("id", sa.String, primary_key=True),
        sa.Column("name", sa.String, nullable=False),
        sa.Column("media_type", sa.String, nullable=False),
        sa.Column("size", ID, nullable=False),
        sa.Column("checksum", ID),
        sa.Column("uploader", sa.String, nullable=False),
        sa.Column("expires_at", sa.Double),
    )
    chunk = op.create_table(
        "chunk",
        sa.Column(
            "file_id", sa.String, sa.ForeignKey("file.id", ondelete="CASCADE"), primary_key=True
        ),
        sa.Column("start", ID, primary_key=True),
        sa.Column("data", sa.LargeBinary, nullable=False),
    )
    _add_columns("outbox", sa.String(), "files", "response_files")
    _add_columns("run", sa.String(), "files")
    _add_columns("attachment", sa.String(), "file_id")
    _move_attachments(file, chunk)
    with rebuild("attachment") as batch:
        batch.drop_column("name")
        batch.drop_column("content")
        batch.alter_column("file_id", nullable=False)
        batch.alter_column("message_id", nullable=True)
        batch.add_column(sa.Column("task_id", ID))
        batch.create_foreign_key(
            "attachment_task_id_fkey", "task", ["task_id"], ["id"], ondelete="CASCADE"
        )
        batch.create_foreign_key("attachment_file_id_fkey", "file", ["file_id"], ["id"])
    op.create_index("attachment_file", "attachment", ["file_id", "message_id"], unique=True)
    _index_where("attachment_task", "attachment", ["task_id"], "task_id IS NOT NULL")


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
