"""The database's tables. Each model is also the static type of its rows (see `rows`).

Values are read back as the driver gives them. A `bool` is 0 or 1 on SQLite, so pass it through
`bool()` before it reaches JSON. An enum is a plain `str`, so compare it with `==` and never `is`.
Times are epoch seconds, and structured values are JSON text.

An id without a foreign key has a comment saying why. Usually the row outlives its target.
"""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, Self

from sqlalchemy import (
    BigInteger,
    CheckConstraint,
    Double,
    ForeignKeyConstraint,
    Index,
    Integer,
    UniqueConstraint,
    text,
)
from sqlalchemy.orm import declared_attr, registry
from sqlmodel import Field, SQLModel

from bus.base.states import (
    Kind,
    MergeState,
    Outcome,
    Progress,
    Role,
    Stage,
    State,
    Status,
    WorkState,
)
from bus.store.rows import R, TableOf

# SQLite only auto-increments a column declared as INTEGER, which there holds 64 bits.
_ID: Any = BigInteger().with_variant(Integer, "sqlite")
_NEVER_REUSE_IDS = {"sqlite_autoincrement": True}


class Base(SQLModel, registry=registry()):
    """Uses its own registry, so table names cannot clash with a host program's SQLModel tables."""

    model_config = {"defer_build": True}  # rows are never validated as models

    @declared_attr.directive
    def __tablename__(cls) -> Any:
        return cls.__name__.removesuffix("Row").lower()

    if TYPE_CHECKING:  # at run time a row is a named tuple, which has these

        def _replace(self, **changes: Any) -> Self: ...
        def _asdict(self) -> dict[str, Any]: ...


def _key() -> Any:
    return Field(primary_key=True, sa_type=_ID)


def _big(**options: Any) -> Any:
    return Field(sa_type=_ID, **options)


def _real(**options: Any) -> Any:
    return Field(sa_type=Double, **options)


def _owner(table: str, **options: Any) -> Any:
    """A foreign key to a parent row. Deleting the parent deletes this row."""
    return _big(foreign_key=f"{table}.id", ondelete="CASCADE", **options)


def _link(table: str) -> Any:
    """A foreign key that is cleared when its target is deleted. Index it, or deletes scan."""
    return _big(foreign_key=f"{table}.id", ondelete="SET NULL")


def _one_of(table: str, **vocabularies: Iterable[str]) -> list[CheckConstraint]:
    """Limit each column to the given values, or null. SQLite checks OR much faster than IN."""
    return [
        CheckConstraint(" OR ".join(f"{name} = '{word}'" for word in words), f"{table}_{name}")
        for name, words in vocabularies.items()
    ]


def _partial(name: str, *columns: Any, where: str, unique: bool = False) -> Index:
    """A partial index. Only the migrations name PostgreSQL's, to avoid importing its dialect."""
    return Index(name, *columns, unique=unique, sqlite_where=text(where))


class BoardRow(Base, table=True):
    """A kanban board, which may belong to a project folder."""

    __table_args__ = (*_one_of("board", workflow=("simple", "staged")), _NEVER_REUSE_IDS)
    id: int = _key()
    name: str = Field(unique=True)
    path: str | None = Field(unique=True)
    workflow: str


class ColumnRow(Base, table=True):
    """A column of a board."""

    __table_args__ = (
        UniqueConstraint("board_id", "role"),
        Index("column_board", "board_id", "id", unique=True),
        *_one_of("column", role=Role),
        _NEVER_REUSE_IDS,
    )
    id: int = _key()
    board_id: int = _owner("board")
    name: str
    role: str | None
    position: int


class TaskRow(Base, table=True):
    """A unit of work, shown as a card, with its own queue of messages."""

    __table_args__ = (
        _partial("task_queued", "assignee", "rank", "due_at", "id", where="state = 'queued'"),
        _partial("task_waiting", "wake_at", where="state = 'waiting'"),
        _partial("task_stopped", "idle_state", "stopped_at", where="stopped_at IS NOT NULL"),
        _partial("task_shown", "column_id", "position", where="root_id IS NULL AND removed = 0"),
        _partial("task_worktree", "host", where="worktree IS NOT NULL"),
        _partial("task_children", "root_id", where="root_id IS NOT NULL"),
        _partial("task_family", "root_id", "state", where="root_id IS NOT NULL"),
        ForeignKeyConstraint(["board_id", "column_id"], ["column.board_id", "column.id"]),
        # Deferred, as a copy may insert a child before its root.
        ForeignKeyConstraint(["root_id"], ["task.id"], deferrable=True, initially="DEFERRED"),
        # PostgreSQL pays for each check at every write, so `idle_state` and `hold` go without.
        *_one_of("task", kind=Kind, state=State, stage=Stage),
        _NEVER_REUSE_IDS,
    )
    id: int = _key()
    kind: str
    title: str
    note: str | None
    creator: str
    assignee: str | None
    created_at: float = _real()

    # Its place on the board.
    board_id: int = _big()
    column_id: int = _big()
    position: float = _real()
    moved_at: float = _real()
    parent_id: int | None = _big()  # no key, as the parent may be deleted first
    root_id: int | None = _big()  # the top-level card that it rolls up under
    removed: bool = False
    # In Done: automation put it there, so a follow-up reopens it.
    # Elsewhere: it goes to Done once the work under it is settled.
    finished_itself: bool = False
    touched: bool = False  # a person has edited or moved it, so maintenance keeps it
    private_to: str | None  # the private conversation that it belongs to

    # Its execution state. `core.tasks` derives the first five from the rest.
    state: str
    hold: str | None
    wake_at: float | None = _real()
    rank: int = 0  # the next message's priority, negated so that the index ascends
    due_at: float | None = _real()
    idle_state: str = State.IDLE  # its state when no message is pending
    stopped_at: float | None = _real()  # when it failed or came to a prompt, until it is dealt with
    # No keys on these: `run_id` would make a cycle of tables, and the others only start a search.
    run_id: int | None = _big()
    pending_from: int | None = _big()  # no message of its own with a lower id is pending
    awaited_id: int | None = _big()  # the first unfinished task that its next message comes after
    questions: int = 0  # the number still open
    chat_until: float | None = _real()  # when the lease of a `bus chat` with it ends
    delegates: bool = False  # one of its runs has sent a message
    merging: bool = False  # the merge queue is using its worktree, so no run may start
    fans_out: bool = False  # it stands for its children, which were sent together
    staged: bool = False
    stage: str | None  # the stage that its last gate allowed
    host: str | None  # the host that has its agent session or worktree
    worktree: str | None
    branch: str | None


class CheckoutRow(Base, table=True):
    """The work on a task's branch. Every task that has had a worktree has one."""

    __table_args__ = (
        _partial("checkout_unmerged", "id", where="state = 'unmerged'"),
        *_one_of("checkout", state=WorkState),
    )
    id: int = _owner("task", primary_key=True)
    repository: str  # its main work tree, or itself if it is bare
    branch: str
    base: str | None  # the branch that it merges into; none if it started off every branch
    base_task_id: int | None = _big()  # whose branch that is; no key, as it may be deleted first
    # Commits. A worktree from release 0.1.0 has no `start`, and no `head` until it is measured.
    start: str | None
    head: str | None
    span: str | None  # MERGE_BASE..HEAD, from when it last had work that the base lacked
    reviewed: str | None  # its head when a person last reviewed it
    # Against the base. Once it is merged, they say what was merged.
    files: int = 0
    added: int = _big(default=0)
    removed: int = _big(default=0)
    state: str = WorkState.EMPTY


class MergeRow(Base, table=True):
    """The latest merge, or discard, of a task's work."""

    __table_args__ = (
        _partial("merge_open", "asked_at", where="open = 1"),
        _partial("merge_owed", "owed_to", where="owed_to IS NOT NULL"),
        *_one_of("merge", state=MergeState),
    )
    id: int = _owner("checkout", primary_key=True)
    state: str
    open: bool = False  # the queue has more to do for it
    asked_by: str
    asked_at: float = _real()
    token: str | None  # of the job that is running
    verified: str | None  # the commit that passed `verify`
    returns: int = 0  # how often it has been sent back
    sent_at: str | None  # the branch's commit when it was last sent back
    # No keys on these. The follow-up to its bot; and a lead's message and run, as in `outbox`.
    message_id: int | None = _big()
    owed_to: int | None = _big()
    given_to: int | None = _big()
    fixes: str = ""  # the commits made after it was sent back, with spaces between
    conflicts: str = "[]"  # the files that it was last sent back with
    detail: str


class ThreadRow(Base, table=True):
    """The external thread that a task mirrors. Every task of the kind `thread` has one."""

    __table_args__ = (
        _partial("thread_external", "external_id", where="external_id IS NOT NULL", unique=True),
        _partial("thread_handle", "handle", where="handle IS NOT NULL", unique=True),
    )
    id: int = _owner("task", primary_key=True)
    external_id: str | None  # none until its program has started it
    source: str | None  # the program that hosts it
    handle: str | None  # the name that messages to the thread go to
    url: str | None
    last_message: str | None
    trouble: str | None  # why the last action on the thread failed


class BriefRow(Base, table=True):
    """A card's long texts, kept out of the row that every claim reads."""

    __table_args__ = (_partial("brief_proposer", "proposed_by", where="proposed_by IS NOT NULL"),)
    id: int = _owner("task", primary_key=True)
    request: str = ""
    refined: str = ""
    scope: str = ""
    approved_scope: str | None
    returns: int = 0  # failed validations since a person last passed a gate
    proposed_by: int | None = _link("run")


class RevisionRow(Base, table=True):
    """One version of a card's title, note, request, refinement or scope."""

    __table_args__ = (
        Index("revision_task", "task_id", "id"),
        *_one_of("revision", field=("title", "note", "request", "refined", "scope")),
        _NEVER_REUSE_IDS,
    )
    id: int = _key()
    task_id: int = _owner("task")
    field: str
    at: float = _real()
    author: str
    by_person: bool = False  # or may be, so it is never pruned
    applied: bool = True  # it was on the card
    clashed: bool = False  # it lost to another edit, and no person has settled that yet
    text: str


class MessageRow(Base, table=True):
    """A message to a bot and, once it is done, the response."""

    __tablename__ = "outbox"
    __table_args__ = (
        Index("outbox_task", "task_id", "id"),
        Index("outbox_from", "from_bot", "id"),
        Index("outbox_to", "to_bot", "id"),
        # With the same columns as `outbox_to`, SQLite would be as likely to choose that.
        _partial("outbox_pending", "to_bot", "status", "id", where="status = 'pending'"),
        _partial("outbox_key", "from_bot", "key", where="key IS NOT NULL", unique=True),
        _partial("outbox_caused", "conversation_id", where="conversation_id IS NOT NULL"),
        _partial("outbox_chat", "id", where="status = 'pending' AND origin IS NOT NULL"),
        _partial("outbox_owed", "owed_to", "status", where="owed_to IS NOT NULL"),
        _partial(
            "outbox_unanswered", "status", "id", where="status != 'pending' AND status != 'done'"
        ),
        *_one_of("outbox", status=Status),
        CheckConstraint("(status = 'pending') = (finished_at IS NULL)", "outbox_finished"),
        CheckConstraint("(status = 'done') = (response IS NOT NULL)", "outbox_answered"),
        _NEVER_REUSE_IDS,
    )
    id: int = _key()
    task_id: int = _owner("task")
    from_bot: str
    to_bot: str
    status: str = Status.PENDING
    priority: int = 0
    key: str | None
    cause_id: int | None = _big()  # no key on this or the next, as either may be deleted first
    conversation_id: int | None = _big()  # the first message in its chain of causes
    hops: int = 0
    attempts: int = 0
    interruptions: int = 0
    dependent: bool = False  # has rows in `dependency`
    attached: bool = False  # it has `files`
    seen: bool = False  # its sender has received the answer
    fresh: bool = False  # it starts a new agent session
    suspended: bool = False  # it does not run until the messages owed to it have ended
    # No keys on these. Its cause, until that has been given its outcome; and the run to give it to.
    owed_to: int | None = _big()
    given_to: int | None = _big()
    offered_to: int | None = _big()  # the run of its task whose turn it may join, or has joined
    joined: int | None = _big()  # the earlier message of its task that it ends with
    steered: bool = False  # other messages have joined it
    changes: str | None  # a copy of its task's checkout, so that reading it takes no join
    created_at: float = _real()
    due_at: float = _real()
    retry_at: float | None = _real()
    finished_at: float | None = _real()
    origin: str | None  # the chat that it came from
    private_to: str | None  # the private conversation that it belongs to
    no_reply: bool = False  # its answer does not wake the session that sent it
    by_person: bool = False  # a person sent it
    by_token: bool = False  # sent with a bot token, so its prompt omits other bots' data
    trail: str | None  # when the cause is unknown, the brakes' guess at it
    files: str | None  # see `core.attachments`
    response_files: str | None  # while it is pending, those that earlier turns left for its answer
    # Long texts come last, so that SQLite reaches the rest without paging through them.
    answer_schema: str | None  # the JSON Schema that its answer must fit
    notice: str | None  # what would have been added to its answer, if that were not JSON
    subject: str = ""
    error: str | None
    body: str
    response: str | None


class A2aTaskRow(Base, table=True):
    """A message that came over A2A, with the names that its sender knows it by."""

    __tablename__ = "a2a_task"
    __table_args__ = (Index("a2a_task_context", "caller", "bot", "context", "id"),)
    id: int = _owner("outbox", primary_key=True)
    caller: str
    bot: str
    context: str
    message_id: str
    digest: str  # of what was sent
    answers: str = "{}"  # by decision, the id and the digest of the message that answered it


class DependencyRow(Base, table=True):
    """A task that must finish before a message can be handled."""

    __table_args__ = (Index("dependency_task", "task_id"),)
    message_id: int = _owner("outbox", primary_key=True)
    task_id: int = _owner("task", primary_key=True)


class AttachmentRow(Base, table=True):
    """A message's hold on a file: its own, its answer's, or one that was handed on to it."""

    __table_args__ = (
        Index("attachment_message", "message_id"),
        Index("attachment_file", "file_id", "message_id", unique=True),
        _partial("attachment_task", "task_id", where="task_id IS NOT NULL"),
        _NEVER_REUSE_IDS,
    )
    id: int = _key()
    message_id: int | None = _owner("outbox")
    task_id: int | None = _owner("task")  # in place of a message, for a card's own file
    file_id: str = Field(foreign_key="file.id")


class FileRow(Base, table=True):
    """A stored file. It never changes, so any number of messages can share it."""

    id: str = Field(primary_key=True)
    name: str
    media_type: str
    size: int = _big()
    checksum: int | None = _big()  # none while it is being written or deleted
    uploader: str
    expires_at: float | None = _real()  # none once it has been attached


class ChunkRow(Base, table=True):
    """A piece of a file."""

    file_id: str = Field(foreign_key="file.id", ondelete="CASCADE", primary_key=True)
    start: int = _big(primary_key=True)
    data: bytes


class RunRow(Base, table=True):
    """One attempt by a bot to handle a message. It is live until it has an outcome."""

    __table_args__ = (
        Index("run_task", "task_id"),
        _partial("run_live", "task_id", where="outcome IS NULL", unique=True),
        *_one_of("run", outcome=Outcome),
        CheckConstraint("(outcome IS NULL) = (ended_at IS NULL)", "run_ended"),
        _NEVER_REUSE_IDS,
    )
    id: int = _key()
    task_id: int = _owner("task")
    message_id: int = _big()  # deleted with the same task, so a key would only slow each claim
    bot: str
    secret: str
    attempt: int
    stage: str | None
    host: str | None  # none for a pulling bot, which has a lease instead
    agent: str | None
    spawned_by: int | None = _big()  # the earlier run of its task whose process it took over
    nudges: int = 0  # goes up when there is news for its turn, which its host then fetches
    lease_until: float | None = _real()
    batched: bool = False  # claimed with others, so perhaps not yet being handled
    started_at: float = _real()
    waiting_since: float | None = _real()
    waited: float = _real(default=0)
    stop: str | None  # set to ask its host to stop it, with this outcome
    stuck: str | None  # why its process cannot be ended
    outcome: str | None
    ended_at: float | None = _real()
    session: str | None
    session_totals: str | None
    input_tokens: int = _big(default=0)
    output_tokens: int = _big(default=0)
    cost_usd: float = _real(default=0)
    verdict: str | None
    receipt: str | None  # a line about a stage's run, or the text of a turn that delegated
    findings: str | None
    error: str | None
    files: str | None  # attached to its answer so far
    draft: str | None  # the answer that the bot gave before its process exited


class LogRow(Base, table=True):
    """The end of a run's output, for other hosts to read."""

    id: int = _owner("run", primary_key=True)
    stdout: bytes
    stderr: bytes
    stdout_size: int = _big()
    stderr_size: int = _big()
    transcript: bytes | None
    transcript_size: int = _big(default=0)
    step: str | None  # what its agent was last doing
    saved_at: float = _real()


class WaitRow(Base, table=True):
    """A run that is blocked until a message is answered or a decision is made."""

    __table_args__ = (
        Index("wait_run", "run_id"),
        _partial("wait_message", "message_id", where="message_id IS NOT NULL"),
        _partial("wait_decision", "decision_id", where="decision_id IS NOT NULL"),
        _NEVER_REUSE_IDS,
    )
    id: int = _key()
    run_id: int = _owner("run")
    message_id: int | None = _link("outbox")
    decision_id: int | None = _link("decision")
    either: bool = False  # one answer will end all of its run's waits that have this
    expires_at: float | None = _real()  # none while its program waits for a permission


class EventRow(Base, table=True):
    """An entry in the event log. Like alerts and deliveries, it outlives its task and message."""

    __table_args__ = (
        Index("event_board", "board_id", "id"),
        _partial(
            "event_act",
            "task_id",
            "id",
            where="kind IN ('moved', 'decided', 'noted', 'changed', 'cancelled', 'removed')",
        ),
        _NEVER_REUSE_IDS,
    )
    id: int = _key()
    at: float = _real()
    kind: str
    actor: str
    board_id: int | None = _big()
    task_id: int | None = _big()
    message_id: int | None = _big()
    detail: str = ""


class AlertRow(Base, table=True):
    """A problem to report to a person. Repeats share a key, and so a row."""

    __table_args__ = (_NEVER_REUSE_IDS,)
    id: int = _key()
    key: str = Field(unique=True)
    at: float = _real()
    task_id: int | None = _big()
    text: str


class DeliveryRow(Base, table=True):
    """An outgoing notification or action, such as a webhook call or a chat post."""

    __table_args__ = (
        _partial("delivery_pending", "channel", "lane", "id", where="status = 'pending'"),
        _partial("delivery_due", "channel", "due_at", where="status = 'pending'"),
        _partial("delivery_failing", "id", where="status = 'pending' AND attempts > 0"),
        _partial("delivery_dead", "id", where="status = 'dead'"),
        _partial("delivery_task", "task_id", where="task_id IS NOT NULL"),
        *_one_of("delivery", status=Progress),
        _NEVER_REUSE_IDS,
    )
    id: int = _key()
    channel: str
    lane: str  # deliveries in one lane arrive in order
    kind: str
    task_id: int | None = _big()
    message_id: int | None = _big()
    status: str = Status.PENDING
    attempts: int = 0
    parts_sent: int = 0
    sending: bool = False
    maybe_doubled: bool = False  # an earlier attempt may have arrived
    created_at: float = _real()
    due_at: float = _real()
    error: str | None
    payload: str


class DecisionRow(Base, table=True):
    """A question, review, gate or permission for a person to answer."""

    __table_args__ = (
        _partial("decision_open", "id", where="status = 'pending'"),
        Index("decision_task", "task_id"),
        _partial("decision_message", "message_id", where="message_id IS NOT NULL"),
        *_one_of(
            "decision",
            kind=("question", "review", "gate", "permission"),
            status=("pending", "done", "cancelled"),
        ),
        CheckConstraint("(status = 'pending') = (decided_at IS NULL)", "decision_decided"),
        CheckConstraint("(status = 'done') = (answer IS NOT NULL)", "decision_answered"),
        _NEVER_REUSE_IDS,
    )
    id: int = _key()
    task_id: int = _owner("task")
    message_id: int | None = _link("outbox")  # the message that the asker was handling
    kind: str
    gate: str | None
    column_id: int | None = _big()  # where a card's file asks to move it; the column may be gone
    asker: str
    status: str = Status.PENDING
    seen: bool = False
    created_at: float = _real()
    decided_at: float | None = _real()
    decided_by: str | None
    text: str
    choices: str = "[]"
    answer: str | None
    feedback: str | None
    document: str | None
    permission: str | None
    used_by: str | None  # the run and request that were given a permission's verdict
    put_to: str | None  # the A2A caller that is to answer, in place of a person


class BotRow(Base, table=True):
    """A bot's changing state and counters. Its settings are in bus.toml."""

    name: str = Field(primary_key=True)
    paused: str | None  # the reason
    resumed_at: float = _real(default=0)
    cooldown_until: float = _real(default=0)
    rate_limits: int = 0  # in a row
    active_at: float | None = _real()
    handled_id: int | None = _big()  # the last message it answered or failed; may be deleted
    # Messages by status, so that a report need not count a million rows.
    done: int = _big(default=0)
    failed: int = _big(default=0)
    cancelled: int = _big(default=0)
    abandoned: int = _big(default=0)
    # What it has spent since the day began.
    day_ends: float = _real(default=0)
    tokens: int = _big(default=0)
    cost_usd: float = _real(default=0)


class MeterRow(Base, table=True):
    """Counts what one bot uses for one sender on one board. It outlives their messages."""

    __table_args__ = (Index("meter_route", "board_id", "bot", "sender"), _NEVER_REUSE_IDS)
    id: int = _key()
    bot: str
    sender: str
    board_id: int = _big(foreign_key="board.id")
    private_to: str | None  # each private conversation has its own meters
    first_at: float = _real()  # of its readings
    last_at: float = _real()


class ReadingRow(Base, table=True):
    """A meter's running totals when a run ended."""

    meter_id: int = _owner("meter", primary_key=True)
    at: float = _real(primary_key=True)
    runs: int = _big()
    tokens: int = _big()
    cost_usd: float = _real()
    unpriced_runs: int = _big()  # whose program reported no dollars
    unpriced_tokens: int = _big()


class DispatcherRow(Base, table=True):
    """The heartbeat and capabilities of one host's dispatcher."""

    host: str = Field(primary_key=True)
    pid: int
    started_at: float = _real()
    seen_at: float = _real()
    in_touch_since: float = _real()
    stopped: bool = False
    max_workers: int
    bots: str
    search_path: str
    checks: str
    warm: str = "[]"  # its agents' processes that wait for a follow-up


class TokenRow(Base, table=True):
    """A bot's or a teammate's token. Only its digest is stored."""

    __table_args__ = (_NEVER_REUSE_IDS,)
    id: int = _key()
    bot: str  # or the person's name
    digest: str = Field(unique=True)
    created_at: float = _real()
    person: bool = False
    read_only: bool = False


class SearchEntryRow(Base, table=True):
    """The terms of a message or a card. The migration adds each store's full-text index of them."""

    __tablename__ = "search_entry"
    __table_args__ = (Index("search_entry_task", "task_id"), _NEVER_REUSE_IDS)
    id: int = _key()
    task_id: int = _owner("task")
    message_id: int | None = _big()  # deleted with the same task, so it needs no key
    stamp: str
    terms: str


class MemoRow(Base, table=True):
    """An entry in the key-value store (see `kv`): a cursor, a lease, an adapter's state."""

    __table_args__ = (_partial("memo_task", "task_id", where="task_id IS NOT NULL"),)
    topic: str = Field(primary_key=True)
    key: str = Field(primary_key=True)
    task_id: int | None = _owner("task")
    at: float = _real()
    value: str


def _table(model: type[R]) -> TableOf[R]:
    return model.__table__  # type: ignore[attr-defined,no-any-return]


metadata = Base.metadata
A2A_TASK = _table(A2aTaskRow)
ALERT = _table(AlertRow)
ATTACHMENT = _table(AttachmentRow)
BOARD = _table(BoardRow)
BOT = _table(BotRow)
BRIEF = _table(BriefRow)
CHECKOUT = _table(CheckoutRow)
CHUNK = _table(ChunkRow)
COLUMN = _table(ColumnRow)
DECISION = _table(DecisionRow)
DELIVERY = _table(DeliveryRow)
DEPENDENCY = _table(DependencyRow)
DISPATCHER = _table(DispatcherRow)
EVENT = _table(EventRow)
FILE = _table(FileRow)
LOG = _table(LogRow)
MEMO = _table(MemoRow)
MERGE = _table(MergeRow)
METER = _table(MeterRow)
OUTBOX = _table(MessageRow)
READING = _table(ReadingRow)
REVISION = _table(RevisionRow)
RUN = _table(RunRow)
SEARCH_ENTRY = _table(SearchEntryRow)
TASK = _table(TaskRow)
THREAD = _table(ThreadRow)
TOKEN = _table(TokenRow)
WAIT = _table(WaitRow)
