"""Merge a card's messages, answers and answered questions into one conversation, by time."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from bus.base.permissions import LABELS
from bus.base.states import Status
from bus.board.task_views import TaskView
from bus.core.attachments import File

SHOWN = 60  # turns shown by default; each takes milliseconds to render, on every refresh


class Entry(NamedTuple):
    at: float
    id: str
    speaker: str
    text: str
    aside: str = ""
    failed: bool = False
    exact: bool = False  # it is not Markdown
    files: Sequence[File] = ()


def turns(card: TaskView) -> list[Entry]:
    return sorted(_unordered(card), key=lambda turn: turn.at)


def _unordered(card: TaskView) -> Iterator[Entry]:
    ends = {message.id: message.finished_at for message in card.messages}
    running = {run.message for run in card.runs if not run.outcome}
    for message in card.messages:
        id, bot, ended = f"message-{message.id}", message.to_bot, message.finished_at
        aside = f"to {bot}"
        if message.joined:
            aside += " · joined the turn"
        elif running and not ended and message.id not in running:
            aside += " · waits as a follow-up"
        yield Entry(
            message.created_at, id, message.from_bot, message.body, aside, files=message.files
        )
        if message.joined and ended == ends.get(message.joined):
            continue  # that turn's answer is shown once
        if ended and message.status is Status.DONE:
            answer = message.response or ""
            typed, files = message.schema is not None, message.response_files
            yield Entry(ended, f"{id}-answer", bot, answer, exact=typed, files=files)
            if message.notice:
                yield Entry(ended, f"{id}-notice", bot, message.notice, "notice")
        elif ended:
            yield Entry(ended, f"{id}-end", bot, message.error or message.status, failed=True)
    for asked in card.decisions:
        if asked.kind == "question" and asked.decided_at and asked.answer:
            id = f"question-{asked.id}"
            yield Entry(asked.created_at, id, asked.asker, asked.text, "asked")
            said = "\n\n".join(filter(None, (asked.answer, asked.feedback)))
            yield Entry(asked.decided_at, f"{id}-answer", asked.decided_by or "", said)
        elif asked.kind == "permission" and asked.decided_at and asked.answer:
            id, answer = f"permission-{asked.id}", LABELS[asked.answer]
            yield Entry(asked.created_at, id, asked.asker, asked.text, "asked", exact=True)
            said = "\n\n".join(filter(None, (answer, asked.feedback)))
            yield Entry(asked.decided_at, f"{id}-answer", asked.decided_by or "", said)
    if card.thread and card.thread_message:
        speaker = card.handle or card.source or "thread"
        yield Entry(card.moved_at, "last-message", speaker, card.thread_message, "last message")
