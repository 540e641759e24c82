"""Who may call, read and change what. Every interface, listing and prompt checks here.

A task, with its messages, decisions, runs and events, is shared or private to one conversation.
A conversation's name is a path, such as `telegram/1234/ops/`. A caller's scope is a prefix of one.

| Caller | Reads |
|---|---|
| The operator's terminal and board, and the bus itself | Everything |
| A teammate | What is shared |
| A person in a chat | What is shared, and what is private to that chat |
| A local agent | What is shared, and what is private to the conversation that it works in |
| A bot's token | The messages that it sent or received |

What an agent may change in bus.toml is in `settings.permissions`, which needs no database.
"""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple, Protocol, TypeVar

from sqlalchemy import ColumnElement, String, cast, func, or_, select

from bus.base.actor import Actor
from bus.base.operation import Spec, Who
from bus.base.states import Kind
from bus.core import current
from bus.errors import Forbidden, NotFound, Refused, Stale
from bus.store.models import (
    OUTBOX,
    TASK,
    TOKEN,
    BoardRow,
    DecisionRow,
    MessageRow,
    TaskRow,
    ThreadRow,
)
from bus.store.rows import Query, only
from bus.store.sql import arg
from bus.store.transaction import Tx

EVERYTHING = ""  # the scope that is a prefix of every conversation
_SHARED_ONLY = "/"  # and one that is a prefix of none
HIDDEN_TITLE = "(private)"

MESSAGE_COLUMNS = OUTBOX.c["from_bot", "to_bot", "cause_id", "private_to"]  # for `may_read`
_TOKEN_OF_PERSON = TOKEN.select().where(TOKEN.c.person, TOKEN.c.bot == arg("name")).limit(1)

_TOKEN_HOLDER = cast(arg("holder"), String)
_ON_TASK = only(OUTBOX.select(), *MESSAGE_COLUMNS.keys()).where(OUTBOX.c.task_id == arg("task_id"))
_IS_PARTY = or_(OUTBOX.c.from_bot == arg("bot"), OUTBOX.c.to_bot == arg("bot"))
_OWN_MESSAGES = _ON_TASK.where(_IS_PARTY).distinct()
_OTHERS_ADDRESSEES = _ON_TASK.with_only_columns(OUTBOX.c.to_bot).where(~_IS_PARTY).distinct()
_SENT_BY_TOKEN = _ON_TASK.where(OUTBOX.c.from_bot == arg("bot"), OUTBOX.c.by_token).limit(1)


class Envelope(Protocol):
    """A row that has `MESSAGE_COLUMNS`."""

    @property
    def from_bot(self) -> str: ...
    @property
    def to_bot(self) -> str: ...
    @property
    def cause_id(self) -> int | None: ...
    @property
    def private_to(self) -> str | None: ...


E = TypeVar("E", bound=Envelope)


class Chat(NamedTuple):
    """The chat that a message came from, which is where its answer goes."""

    scope: str  # the prefix of the conversations that belong to it
    private_to: str | None = None  # if it is private, the conversation that the message is in

    def may_hear(self, private_to: str | None) -> bool:
        return not private_to or private_to.startswith(self.scope)


chat_of: Callable[[Mapping[str, Any], str], Chat]  # takes (origin, sender); `bus.app` sets it


# Calling


def admit(actor: Actor, work: Callable[..., Any], spec: Spec) -> None:
    """Raise Forbidden if an agent or a teammate calls a function that is not open to it."""
    if not actor.teammate and (spec.who is Who.BOTS or not actor.is_agent):
        return
    action = getattr(work, "__name__", "do that").strip("_").replace("_", " ")
    if spec.who is Who.OPERATOR or (spec.writes and not spec.team):
        refuse_teammate(actor, f"call `{action.replace(' ', '_')}`")
    if spec.writes and not spec.procedure:  # a procedure is refused at its first write
        _require_may_write(actor)
    if actor.is_agent and spec.who in (Who.PERSON, Who.OPERATOR):
        raise Forbidden(f"Only a person may {action}, and {actor.name} is an agent.")
    if actor.confined:
        raise Forbidden(f"A bot's token does not allow {action}.")


def refuse_teammate(actor: Actor, action: str) -> None:
    """Keep from teammates what amounts to the operator's power on the server."""
    if actor.teammate:
        raise Forbidden(f"Only the operator may {action}, and {actor.name} is a teammate.")


def _require_may_write(actor: Actor) -> None:
    if actor.read_only:
        raise Forbidden(f"{actor.name}'s sign-in is read-only.")


def check_credentials(tx: Tx, *, writes: bool) -> None:
    """Refuse a revoked token, a read-only one's write, an unknown run or an ended turn.

    Every transaction is checked, so long waits are too.
    """
    actor = tx.actor
    if actor.token and not tx.get(TOKEN, actor.token):
        raise Forbidden("This token has been revoked.")
    if writes:
        _require_may_write(actor)
        _refuse_teammates_name(tx)
    run = current.own_run(tx) if actor.run else None
    if run and run.agent and run.outcome:
        raise Stale("This agent's turn has ended, so it cannot use the bus until its next one.")
    if writes and actor.run and not run and not current.run_by_token(tx, actor.run):
        raise Stale(
            "This bus knows no run by the token in BUS_RUN. That run is from before a restore, "
            "or belongs to another bus. To act outside it, unset BUS_RUN."
        )


def is_teammate(tx: Tx, name: str) -> bool:
    return tx.one(_TOKEN_OF_PERSON, name=name) is not None


def _refuse_teammates_name(tx: Tx) -> None:
    """Refuse a local program that has named itself as a teammate."""
    actor = tx.actor
    named_itself = actor.is_agent and not (actor.token or actor.name in tx.settings.bots)
    if named_itself and is_teammate(tx, actor.name):
        raise Refused(f"{actor.name} is a teammate's name. Use their token, or another name.")


# Reading


def conversation(tx: Tx) -> str | None:
    """Return the private conversation that an agent works in. What it creates is private to it."""
    if not tx.actor.is_agent:
        return None
    if tx.actor.in_chat:
        return tx.actor.private_to
    if "conversation" not in tx.cache:
        task = current.own_task_unchecked(tx)
        tx.cache["conversation"] = task.private_to if task else None
    return tx.cache["conversation"]  # type: ignore[no-any-return]


def scope(tx: Tx) -> str:
    """Return the prefix of the conversations that the caller may read, for `in_scope`."""
    if tx.actor.is_agent:
        return conversation(tx) or _SHARED_ONLY
    if tx.actor.in_chat or tx.actor.teammate:
        return tx.actor.private_to or _SHARED_ONLY
    return EVERYTHING


def in_scope(task: Any = TASK) -> ColumnElement[bool]:
    """SQL condition: the task is shared, or within the `scope` argument."""
    prefix = cast(arg("scope"), String)
    return or_(
        task.c.private_to.is_(None),
        func.substr(task.c.private_to, 1, func.length(prefix)) == prefix,
    )


def on_board() -> ColumnElement[bool]:
    """SQL condition: the caller sees the card. A token sees only the cards assigned to it."""
    return or_(_TOKEN_HOLDER.is_(None) & in_scope(), TASK.c.assignee == _TOKEN_HOLDER)


def may_read_between(sender: Any, bot: Any, table: Any) -> ColumnElement[bool]:
    """SQL condition: the caller may read what passed between two bots. See `board_arguments`."""
    is_party = or_(sender == _TOKEN_HOLDER, bot == _TOKEN_HOLDER)
    return or_(_TOKEN_HOLDER.is_(None) & in_scope(table), is_party)


def board_arguments(tx: Tx) -> dict[str, str | None]:
    return {"scope": scope(tx), "holder": None if is_unconfined(tx) else tx.actor.name}


def task_in_scope(task_id: ColumnElement[Any]) -> ColumnElement[bool]:
    """SQL condition: the row's task is in scope. A deleted task counts as private."""
    owner = TASK.alias("owner")
    found = select(owner.c.id).where(owner.c.id == task_id, in_scope(owner)).exists()
    return or_(cast(arg("scope"), String) == EVERYTHING, task_id.is_(None), found)


def is_unconfined(tx: Tx) -> bool:
    """Whether the caller has no bot's token, and so sees boards, sessions and other bots' work."""
    return not tx.actor.confined


def may_read(tx: Tx, message: Envelope) -> bool:
    return _is_open_to(tx, message.private_to) or _is_party(tx, message)


def may_see(tx: Tx, task: TaskRow) -> bool:
    """Whether the caller may know that a task exists. `redacted` hides what it may not read."""
    name = tx.actor.name
    if _is_open_to(tx, task.private_to):
        return True
    if tx.actor.confined and name in (task.assignee, task.creator):
        return True
    return any(_is_party(tx, row) for row in tx.all(_OWN_MESSAGES, task_id=task.id, bot=name))


def may_read_decision(tx: Tx, decision: DecisionRow) -> bool:
    task = tx.require(TASK, decision.task_id)
    return _is_open_to(tx, task.private_to) or (
        tx.actor.confined and tx.actor.name in (decision.asker, decision.put_to)
    )


def may_read_task(tx: Tx, task: TaskRow) -> bool:
    """Whether the caller may read a task as a whole, and not only its own messages on it."""
    return _is_open_to(tx, task.private_to)


def redacted(tx: Tx, task: TaskRow, thread: ThreadRow | None) -> tuple[TaskRow, ThreadRow | None]:
    """Return a task and its thread, without the texts that the caller may not read."""
    if may_read_task(tx, task):
        return task, thread
    if not may_see(tx, task):
        raise NotFound("There is no such task or thread.")
    is_creator = task.creator == tx.actor.name
    if thread:
        if is_creator:
            return task, thread
        thread = thread._replace(last_message=None, trouble=None, url=None)
    elif not tx.value(_OTHERS_ADDRESSEES, task_id=task.id, bot=tx.actor.name):
        return task, None
    title = task.title if is_creator or task.kind == Kind.CARD else HIDDEN_TITLE
    return task._replace(title=title, note=None), thread


def title_of(tx: Tx, task: TaskRow) -> str:
    """Return the task's title, or a placeholder if the caller may not read it."""
    return task.title if may_read_task(tx, task) else HIDDEN_TITLE


def readable(tx: Tx, query: Query[E], limit: int, **arguments: Any) -> list[E]:
    """Return the first rows of a `limited` query of messages that the caller may read."""
    wanted = limit = max(limit, 0)
    while True:
        rows = tx.all(query, limit=limit, **arguments)
        found = [row for row in rows if may_read(tx, row)]
        if len(found) >= wanted or len(rows) < limit:
            return found[:wanted]
        limit *= 4


def _is_open_to(tx: Tx, private_to: str | None) -> bool:
    return is_unconfined(tx) and (not private_to or private_to.startswith(scope(tx)))


def _is_party(tx: Tx, message: Envelope) -> bool:
    """Whether the caller sent or received it. One session of a bot does not read another's."""
    actor = tx.actor
    if not actor.is_agent or actor.name not in (message.from_bot, message.to_bot):
        return False
    # Any session of a bot that pulls may be the one to answer a message, and to delegate for it.
    pulls = not tx.settings.bot(actor.name).spawned
    answers = pulls and actor.name == message.to_bot
    if actor.in_chat:
        return answers and _same_person(actor.private_to, message.private_to)
    if actor.confined or not (actor.run or actor.thread):
        return True
    return answers or (pulls and bool(message.cause_id))


def _same_person(one: str | None, other: str | None) -> bool:
    return bool(one and other and one.split("/")[:2] == other.split("/")[:2])


# Prompts. A worker can repeat its prompt, so a prompt holds only what the sender may read.


def token_sender(message: MessageRow) -> str | None:
    """Return the sender if it used a token, as the `holder` argument of `own_if_token`."""
    return message.from_bot if message.by_token else None


def own_if_token() -> ColumnElement[bool]:
    """SQL condition: an earlier message may go in a prompt. `send` has checked privacy."""
    return or_(
        _TOKEN_HOLDER.is_(None),
        OUTBOX.c.from_bot == _TOKEN_HOLDER,
        OUTBOX.c.to_bot == _TOKEN_HOLDER,
    )


# Writing


def require_writable(tx: Tx, task: TaskRow, source: str | None = None) -> None:
    """Refuse to put text from a private conversation on a task that others read."""
    if (source := source or conversation(tx)) and source != task.private_to:
        raise Refused(
            f"Others can read t{task.id}, and this conversation is private, so nothing can be "
            "written there from here. Send a new message instead."
        )


def require_claimable(tx: Tx, message: MessageRow) -> None:
    if message.private_to and not may_read(tx, message):
        raise Refused(
            f"Message {message.id} is private, and this session is in another chat. "
            "Claim it from outside the chat."
        )


def require_own_thread(tx: Tx, task: TaskRow, thread_id: str) -> None:
    """Refuse a report about a thread that the caller cannot see or, for a token, did not make."""
    if (tx.actor.confined and task.creator != tx.actor.name) or not may_see(tx, task):
        raise Forbidden(f"Thread {thread_id} is not {tx.actor.name}'s.")


def privacy_of_task(tx: Tx, kind: Kind, board: BoardRow, inherited: str | None) -> str | None:
    """Return the conversation that a new task is private to, if any."""
    private_to = inherited or conversation(tx)
    if not private_to or kind != Kind.CARD:
        return private_to
    if board.workflow == "staged" or tx.settings.board_named(board.name).tasks_folder:
        raise Refused(
            f"The cards of {board.name} are shared with its project, and this conversation "
            "is private. A person can add the card on the board, or with `bus add`."
        )
    return private_to


def privacy_of_message(
    tx: Tx,
    sender: str,
    to: str,
    task: TaskRow | None,
    after: Iterable[TaskRow],
    origin: Mapping[str, Any] | None,
) -> str | None:
    """Return the conversation that a new message is private to. Refuse one that would leak text."""
    chat = chat_of(origin, sender) if origin else None  # noqa: F821 (set at start-up)
    source = conversation(tx) or (chat.private_to if chat else None)
    if task and tx.actor.is_agent:  # a person who writes on a shared task means to share the text
        require_writable(tx, task, source)
        _refuse_shared_session(tx, task, to)
    private_inputs = {row.private_to: row.id for row in after if row.private_to}
    private_to = task.private_to if task else source or next(iter(private_inputs), None)
    for name, id in private_inputs.items():
        if name != private_to:
            raise Refused(f"t{id} is private, so its answer cannot go to a task that others read.")
    if chat and not chat.may_hear(private_to):
        raise Refused("This conversation is private, so its answers cannot go to another chat.")
    return private_to


def is_by_token(tx: Tx, sender: str, task: TaskRow | None) -> bool:
    """Whether a new message counts as a token's: the token sends it, or it is resent for one."""
    if sender == tx.actor.name or not task:
        return tx.actor.confined
    return bool(tx.one(_SENT_BY_TOKEN, task_id=task.id, bot=sender))


def _refuse_shared_session(tx: Tx, task: TaskRow, to: str) -> None:
    """Refuse a follow-up that resumes an agent session with text the caller may not read."""
    if may_read_task(tx, task):
        return
    addressees = tx.values(_OTHERS_ADDRESSEES, task_id=task.id, bot=tx.actor.name)
    if addressees and (task.staged or (to in addressees and tx.settings.bot(to).agent)):
        raise Refused(
            f"t{task.id} has messages that {tx.actor.name} may not read, and a follow-up would "
            "share their session. Send a new message instead."
        )
