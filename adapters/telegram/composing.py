"""Builds the text, files and buttons to send for each kind of delivery."""

from collections.abc import Sequence
from typing import NamedTuple

from telegram import InlineKeyboardButton, InlineKeyboardMarkup

from adapters.telegram.files import MAX_UPLOAD_BYTES
from adapters.telegram.rendering import MAX_MESSAGE_LENGTH, StyledText, markdown, plain, split
from bus.base import permissions
from bus.base.actor import SYSTEM
from bus.base.operation import reading
from bus.base.states import Status
from bus.base.text import one_line
from bus.board import questions
from bus.core import lookup
from bus.core.attachments import File
from bus.core.decisions import Decision
from bus.core.deliveries import Delivery
from bus.integrations.chat import outbound
from bus.integrations.chat.outbound import Posted
from bus.integrations.chat.routing import Account
from bus.queue import outbox
from bus.queue.outbox import Message
from bus.staged import gates
from bus.store.models import TaskRow
from bus.store.transaction import Tx

MAX_INLINE_LENGTH = 4 * MAX_MESSAGE_LENGTH  # characters; a longer text goes as a file
MAX_FILE_LENGTH = 12_000_000  # characters, which at four bytes each stay under Telegram's 50 MB
_NO_ANSWER: dict[str, str] = {
    Status.FAILED: "failed",
    Status.CANCELLED: "was cancelled",
    Status.ABANDONED: "was abandoned",
}


class TextFile(NamedTuple):
    name: str
    text: str


Part = StyledText | TextFile | File


class Outgoing(NamedTuple):
    parts: Sequence[Part]
    about: Posted
    buttons: InlineKeyboardMarkup | None = None  # under the last part


@reading
def compose(tx: Tx, delivery: Delivery, account: Account, board: str = "") -> Outgoing:
    """Build what to send for a delivery. It has no parts if the delivery is out of date.

    `board` is the web board's address, if it is served.
    """
    outgoing, details = _outgoing(tx, delivery, account, board), delivery.payload
    if outgoing.parts and (work := details.get("work")):
        *parts, last = outgoing.parts
        if not isinstance(last, StyledText):
            parts, last = [*parts, last], plain("")
        outgoing = outgoing._replace(
            parts=[*parts, *split(last.followed_by(plain(work, "italic")))]
        )
    if account.takes_answers and (pairs := details.get("buttons")):
        buttons = [InlineKeyboardButton(label, callback_data=data) for label, data in pairs]
        outgoing = outgoing._replace(buttons=InlineKeyboardMarkup.from_column(buttons))
    return outgoing


def _outgoing(tx: Tx, delivery: Delivery, account: Account, board: str) -> Outgoing:
    task, message = outbound.subject(tx, delivery)
    details = delivery.payload
    if "text" in details:
        icon = details.get("icon", "⚠️")
        text = f"{icon} {details['text']}" if delivery.kind == "alert" else details["text"]
        parts = _parts(text, "report.txt", as_markdown=False, style=details.get("style"))
        return Outgoing(parts, Posted(task.assignee, task.id) if task else Posted())
    if not task:
        return Outgoing([], Posted())
    if "decision" in details:
        return _decision(tx, questions.decision(tx, details["decision"]), task, account)
    if not message:
        return Outgoing([], Posted())
    return _message(delivery.kind, outbox.view(message), task, account, board)


def file_note(
    file: File, trouble: str, message: int | None, task: str | None, board: str
) -> StyledText:
    """Return the text that goes in place of a file, which says where to get it."""
    link = f"{board}?card={task}" if board else f"bus files {message} --save ."
    return plain(f"{file.name} {trouble}. Get it here: {link}")


def outcome_button(decision: Decision) -> InlineKeyboardMarkup:
    """Return the label that replaces a decision's buttons once it is answered or withdrawn."""
    answer = decision.answer and _label(decision, decision.answer)
    label = f"✓ {answer} ({decision.decided_by})" if answer else "Withdrawn"
    return InlineKeyboardMarkup.from_button(_button(decision, 0, label))


def _message(kind: str, message: Message, task: TaskRow, account: Account, board: str) -> Outgoing:
    ref, title = lookup.task_ref(task.id), one_line(task.title, 60)
    about = Posted(message.to_bot, task.id)
    if kind == "request":
        head = f"{message.from_bot} asks {message.to_bot} · {ref} {one_line(message.subject, 200)}"
        parts = _parts(
            message.body, f"{ref}-request.md", head=head.strip(), foot=_names(message.files)
        )
        return Outgoing(parts, Posted(message.from_bot, task.id))
    if kind == "review":
        return Outgoing([plain(f"{ref} needs review: {title} ({message.to_bot})")], about)
    if message.status != Status.DONE:
        head = f"{ref} {_NO_ANSWER[message.status]}: {title} ({message.to_bot})"
        foot = "" if message.status == Status.CANCELLED else f"/retry {ref}"
        error = message.error or ""
        parts = _parts(error, f"{ref}-error.txt", head=head, foot=foot, as_markdown=False)
        return Outgoing(parts, about)
    answer, name, files = message.response or "", f"{ref}-answer.md", message.response_files
    if not answer.strip():
        answer = "" if files else "(The answer is empty.)"
    if kind == "response":
        head = f"{message.to_bot} answers {message.from_bot} · {ref}"
        return Outgoing(_parts(answer, name, head=head, foot=_names(files)), about)
    # Name the bot only if the account's own name does not identify it.
    head = "" if list(account.bots) == [message.to_bot] else message.to_bot
    if message.from_bot == SYSTEM.name:  # a schedule's answer is a reply to nothing
        head = f"{title} · {message.to_bot}"
    parts = _parts(answer, name, head=head)
    for file in files:
        if not file.size:  # Telegram refuses it
            parts.append(plain(f"{file.name} is empty."))
        elif file.size > MAX_UPLOAD_BYTES:
            trouble = "is over 50 MB, the most that a bot can send"
            parts.append(file_note(file, trouble, message.id, ref, board))
        else:
            parts.append(file)
    return Outgoing(parts, about)


def _names(files: Sequence[File]) -> str:
    """List the files of a message between bots, which a mirror does not post."""
    return one_line(f"Files: {', '.join(file.name for file in files)}", 300) if files else ""


def _decision(tx: Tx, decision: Decision, task: TaskRow, account: Account) -> Outgoing:
    about = Posted(decision.asker, task.id, decision.id)
    if decision.status != Status.PENDING:
        return Outgoing([], about)
    if decision.kind == "gate":
        news, _, question = decision.text.rpartition("\n")
        head = f"{decision.task} {one_line(task.title, 200)}\n{question}"
        text = "\n\n".join(filter(None, (news, outbound.gate_context(tx, decision.id))))
        can_send_back = gates.SEND_BACK in decision.choices
        hint = "To send it back, reply with what should change." if can_send_back else ""
    elif decision.kind == "review":
        head = f"{decision.asker} · {decision.task}\n{one_line(decision.text, 200)}"
        text, hint = decision.document or "", "To request changes, reply with them."
    elif decision.kind == "permission":
        head = f"{decision.asker} asks for permission · {decision.task}"
        text = "\n\n".join(filter(None, (decision.text, decision.document)))
        hint = "To deny it with a reason, reply with the reason."
    else:
        head, text = f"{decision.asker} asks · {decision.task}", decision.text
        hint = "Tap an answer, or reply with your own." if decision.choices else "Reply to answer."
    buttons = [
        _button(decision, at, _label(decision, one)) for at, one in enumerate(decision.choices)
    ]
    if not account.takes_answers:
        choices = f" ({', '.join(decision.choices)})" if decision.choices else ""
        hint, buttons = f"To answer{choices}: bus decide {decision.id} ANSWER", []
    if decision.expires_at:  # a permission, which is shown exactly as it is
        terms = permissions.terms(decision.rules, decision.setting, decision.expires_at - tx.now)
        name, foot = f"{decision.task}-permission.txt", f"{terms}\n{hint}"
        parts = _parts(text, name, head=head, foot=foot, as_markdown=False, style="pre")
    else:
        parts = _parts(text, f"{decision.task}-{decision.kind}.md", head=head, foot=hint)
    return Outgoing(parts, about, InlineKeyboardMarkup.from_column(buttons) if buttons else None)


def _label(decision: Decision, choice: str) -> str:
    return permissions.LABELS[choice] if decision.kind == "permission" else choice


def _button(decision: Decision, index: int, label: str) -> InlineKeyboardButton:
    data = f"decide {decision.id} {int(decision.created_at)} {index}"
    return InlineKeyboardButton(one_line(label, 200), callback_data=data)


def _parts(
    text: str,
    file_name: str,
    *,
    head: str = "",
    foot: str = "",
    as_markdown: bool = True,
    style: str | None = None,
) -> list[Part]:
    top, bottom = plain(head, "bold"), plain(foot, "italic")
    if len(text) <= MAX_INLINE_LENGTH:
        body = markdown(text) if as_markdown else plain(text, style)
        return [*split(top.followed_by(body, "\n").followed_by(bottom))]
    pieces = [text[at : at + MAX_FILE_LENGTH] for at in range(0, len(text), MAX_FILE_LENGTH)]
    files = [
        TextFile(f"{number}-{file_name}" if len(pieces) > 1 else file_name, piece)
        for number, piece in enumerate(pieces, 1)
    ]
    preview = plain(f"{one_line(text, 300)}\n\nThe whole text is in the file.")
    return [*split(top.followed_by(preview, "\n")), *files, *split(bottom)]
