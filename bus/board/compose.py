"""Operations behind the board's text boxes: reply on a card, and start new work."""

from collections.abc import Sequence
from contextlib import suppress

from bus.base.actor import OPERATOR
from bus.base.operation import Who, operation
from bus.base.states import Role
from bus.board import cards, task_views, thread_requests, threads
from bus.board.task_views import TaskView
from bus.board.thread_requests import Action
from bus.core import boards, lookup, tasks
from bus.core.lookup import Ref
from bus.errors import Invalid, NotFound, Refused
from bus.queue import outbox
from bus.store.models import BRIEF
from bus.store.transaction import Tx
from bus.work import messages, steering


@operation(writes=True, who=Who.PERSON, team=True)
def respond(
    tx: Tx, id: Ref, text: str, bot: str | None = None, files: Sequence[str] = ()
) -> TaskView:
    """Send a message to `bot`, or else to whoever works on a card: its thread, session or bot.

    It joins an agent's running turn if it can, as with `tell`.
    """
    task = lookup.task(tx, id)
    ref, pending = lookup.task_ref(task.id), tx.one(lookup.NEXT_MESSAGE, task_id=task.id)
    thread = tasks.thread_of(tx, task)
    if not text.strip() and not files:
        raise Invalid("The message is empty.")
    if not bot and pending and pending.to_bot == OPERATOR:
        messages.reply(tx, pending.id, text, files=files)
    elif not bot and thread and thread_requests.is_hosted(tx, thread):
        _refuse_files(files, thread.source)
        outbox.check_size(tx, text, "message")
        thread_requests.request(tx, task, Action.REPLY, text=text)
        return task_views.recent_view(tx, task.id, f"It is on its way to {thread.source}.")
    elif to := bot or steering.recipient(tx, task):
        steering.offer(tx, outbox.post(tx, outbox.Draft(to, text, task=ref, files=files)).id)
    else:
        raise Refused(f"Nobody is working on {ref} who can be written to. Choose a bot for it.")
    return task_views.recent_view(tx, task.id)


@operation(writes=True, who=Who.PERSON, team=True)
def start_work(
    tx: Tx,
    title: str,
    body: str = "",
    board: str | None = None,
    column: int | str | None = None,
    bot: str | None = None,
    files: Sequence[str] = (),
) -> TaskView:
    """Start new work in a column, or in the first column if the board lacks that one.

    With `bot`, send it to that bot. Otherwise start a thread in a bb project, or add a card.
    """
    row = boards.ensure(tx, board)
    layout = boards.layout(tx, row.id)
    target = layout.columns[0]
    with suppress(NotFound):
        target = layout.find(Role.TODO if column is None else column)
    may_be_thread = not bot and row.workflow == "simple" and target.role != Role.DONE
    if not (found := thread_requests.project_of(tx, row) if may_be_thread else None):
        return cards.add(tx, title, body, row.name, target.name, bot, files)
    source, project = found
    _refuse_files(files, source)
    cards.check_texts(tx, title, body)
    task = threads.create(tx, title, row, source=source, column=target)
    tx.append(BRIEF, id=task.id, request=(text := body if body.strip() else title))
    thread_requests.request(tx, task, Action.CREATE, project=project, text=text)
    return task_views.recent_view(tx, task.id, f"{source} is being asked to start a thread.")


def _refuse_files(files: Sequence[str], source: str | None) -> None:
    if files:
        raise Refused(f"A thread in {source} takes only text. Remove the files, or choose a bot.")
