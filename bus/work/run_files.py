"""The files that a run is given, the folders that it has for them, and those that it attaches."""

from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from bus.base.home import Home
from bus.base.operation import reading
from bus.base.states import Status
from bus.core import access, attachments, card_files, current, lookup
from bus.core.attachments import File
from bus.queue import completion, runs
from bus.store.models import OUTBOX, RUN, TASK, MessageRow, RunRow, TaskRow
from bus.store.rows import only
from bus.store.sql import arg
from bus.store.transaction import Tx
from bus.work import prompts

_ANSWERS = only(OUTBOX.select(), "id", "response_files").where(
    OUTBOX.c.status == Status.DONE, OUTBOX.c.response_files.is_not(None)
)
_ANSWER = _ANSWERS.where(OUTBOX.c.id == arg("id"))
_DELEGATED = _ANSWERS.where(
    OUTBOX.c.conversation_id == arg("conversation_id"), OUTBOX.c.cause_id == arg("cause")
).order_by(OUTBOX.c.id)

Given = dict[File, int | None]  # each with the message whose answer it came from, if it did


class Folders(NamedTuple):
    files: Path  # BUS_FILES
    out: Path  # BUS_OUT


@lru_cache(maxsize=64)  # each run asks several times
def folders(home: Home, token: str, task: str, bot: str, agent: str | None) -> Folders:
    """Return a run's folders. An agent's are its task's, as a warm process cannot learn new ones."""
    root = home.agent_files / f"{task}-{bot}" if agent else home.run_folder(token)
    return Folders(root / "files", root / "out")


def folders_of(tx: Tx, run: RunRow) -> Folders:
    task = lookup.task_ref(run.task_id)
    return folders(tx.home, current.run_token(run), task, run.bot, run.agent)


def given(tx: Tx, task: TaskRow, message: MessageRow) -> Given:
    """Return a message's files, its card's, and those of the answers it comes after or waited for."""
    own = (message, *completion.joined_to(tx, message))
    found: Given = dict.fromkeys(file for row in own for file in attachments.load(row.files))
    if task.stage or not access.token_sender(message):  # a token may not read the card
        found |= dict.fromkeys(card_files.of(tx, task))
    answers: list[MessageRow] = []
    for part in prompts.parts(tx, task, message) if message.dependent else ():
        if isinstance(part, prompts.Answer):
            answers += tx.all(_ANSWER, id=part.message_id)
    if task.delegates and tx.settings.bot(message.to_bot).agent:
        first = message.conversation_id or message.id
        answers += tx.all(_DELEGATED, conversation_id=first, cause=message.id)
    for answer in answers:
        for file in attachments.load(answer.response_files):
            found.setdefault(file, answer.id)
    return found


def for_claim(tx: Tx, task: TaskRow, message: MessageRow) -> list[File]:
    """Return what a pulling bot is given, and let it read that, as its token may not otherwise."""
    if files := [*given(tx, task, message)]:
        attachments.hold(tx, message.id, files)
    return files


@reading
def unpacked(tx: Tx, token: str) -> list[File]:
    """Return the files that a run found in its two folders."""
    if not (run := current.run_by_token(tx, token)):
        return []
    task, message = tx.require(TASK, run.task_id), tx.require(OUTBOX, run.message_id)
    return [*given(tx, task, message), *attachments.load(message.response_files)]


def attach(tx: Tx, token: str, files: Sequence[File]) -> None:
    """Add files to a run's answer. They replace any of the same name that it has."""
    if (run := current.run_by_token(tx, token)) and not run.outcome:
        names = {file.name for file in files}
        others = [file for file in attachments.load(run.files) if file.name not in names]
        ids = [file.id for file in (*others, *files)]
        tx.update(RUN, run.id, files=runs.hold_files(tx, run, ids))
