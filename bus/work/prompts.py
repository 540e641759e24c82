"""Build a worker's prompt from its message, its stage and the answers that it depends on."""

from collections.abc import Iterator, Sequence
from string import Template
from typing import NamedTuple

from sqlalchemy import select

from bus.base.operation import reading
from bus.base.states import Outcome, Stage, State, Status
from bus.core import access, agent_sessions, boards, decisions, lookup, tasks
from bus.core.caller import Caller
from bus.errors import Invalid, NotFound
from bus.staged import gates
from bus.store.models import BRIEF, DECISION, OUTBOX, RUN, DecisionRow, MessageRow, RunRow, TaskRow
from bus.store.rows import only
from bus.store.sql import among, arg
from bus.store.transaction import Tx
from bus.work import context, recap, steering

_CARD = "# $title\n\n## The request\n$request\n\n"
_AGREED = "## The problem, refined\n$refined\n\n## The approved scope\n$scope\n\n"
STAGE_PROMPTS = {
    Stage.REFINE: _CARD
    + """## Your job
Refine this request. Read whatever you need, and change no file. Answer with two sections:
"## Refined", with the problem and its acceptance criteria, and "## Scope", with a checklist
("- [ ] ...") of the changes to make. A person will approve that scope before any work starts.""",
    Stage.SPLIT: _CARD
    + """## Your job
Split this request into smaller cards that can each be finished alone. Change no file. Answer with
one "## " heading for each card, its title, and its request under it. Use no other "## " heading.""",
    Stage.DEVELOP: _CARD
    + _AGREED
    + """## Your job
Carry out the approved scope and nothing beyond it. Answer with what you changed and how you
checked it. For other work that you notice, use the propose tool or `bus propose TITLE`.""",
    Stage.VALIDATE: _CARD
    + _AGREED
    + """## Your job
Check the work against each acceptance criterion, without mending it. Then give your verdict, with
the verdict tool or with `bus verdict pass` or `bus verdict fail "your findings"`.""",
}

_RUNS = RUN.select().where(RUN.c.task_id == arg("task_id")).order_by(RUN.c.id.desc())
_COMPLETED = (Outcome.ANSWERED, Outcome.UNVERIFIED, Outcome.DELEGATED)
_LAST_COMPLETED = _RUNS.where(among(RUN.c.outcome, _COMPLETED)).limit(1)
_LAST_DELEGATED = _RUNS.where(
    RUN.c.message_id == arg("message_id"),
    RUN.c.session == arg("session"),
    RUN.c.outcome == Outcome.DELEGATED,
).limit(1)
_LAST_VERDICT = _RUNS.where(RUN.c.verdict.is_not(None), RUN.c.outcome == Outcome.ANSWERED).limit(1)
_LAST_ANSWER = only(lookup.NEWEST_MESSAGE, "id", "to_bot").where(
    OUTBOX.c.status == Status.DONE, access.own_if_token()
)
_RESPONSE = select(OUTBOX.c.response).where(OUTBOX.c.id == arg("id"))
_ANSWERED = decisions.OF_TASK.where(
    DECISION.c.message_id == arg("message_id"), DECISION.c.status == Status.DONE
)


class Answer(NamedTuple):
    """A reference to an earlier task's answer, read lazily as there may be many large ones."""

    heading: str
    message_id: int


Part = str | Answer


def parts(tx: Tx, task: TaskRow, message: MessageRow) -> list[Part]:
    """Return `request`, then why its last attempt failed."""
    return [*request(tx, task, message), *_rejection(tx, task, message)]


def request(tx: Tx, task: TaskRow, message: MessageRow) -> list[Part]:
    """Return the message's text, then any answers it depends on and what has joined it."""
    text = _stage_prompt(tx, task, Stage(task.stage), message) if task.stage else message.body
    found: list[Part] = [text]
    if message.dependent:
        for earlier in tx.all(tasks.DEPENDENCIES, message_id=message.id):
            if answer := tx.one(
                _LAST_ANSWER, task_id=earlier.id, holder=access.token_sender(message)
            ):
                ref = lookup.task_ref(earlier.id)
                found.append(Answer(f"[The answer of {answer.to_bot} to {ref}]", answer.id))
    return [*found, *steering.earlier(tx, task, message)] if message.steered else found


def _rejection(tx: Tx, task: TaskRow, message: MessageRow) -> list[str]:
    rejected = rejected_run(tx, task, message)
    return [f"[The last attempt was not accepted]\n{rejected.error}"] if rejected else []


def stream(caller: Caller, prompt: Sequence[Part]) -> Iterator[str]:
    """Yield each part's text, with one answer in memory at a time and without the write lock."""
    for index, part in enumerate(prompt):
        text = part if isinstance(part, str) else Caller(caller.store)(_read, part)
        yield f"\n\n{text}" if index else text


def gather(caller: Caller, prompt: Sequence[Part]) -> str:
    """Return the whole prompt, for a bot that cannot take it as a stream."""
    room = limit = caller.store.settings.limits.max_input_bytes
    texts = []
    for part, text in zip(prompt, stream(caller, prompt), strict=True):
        if isinstance(part, Answer) and (room := room - len(text.encode())) < 0:
            raise Invalid(
                f"The answers that it comes after are over {limit:,} bytes together "
                "(limits.max_input_bytes)."
            )
        texts.append(text)
    return "".join(texts)


@reading
def _read(tx: Tx, answer: Answer) -> str:
    if (response := tx.value(_RESPONSE, id=answer.message_id)) is None:
        raise NotFound(f"The answer to message {answer.message_id}, which it needs, is gone.")
    return f"{answer.heading}\n{response}"


def rejected_run(tx: Tx, task: TaskRow, message: MessageRow) -> RunRow | None:
    """Return the last run at this work if its answer was rejected, even after a manual retry."""
    if not (message.attempts or task.stage or task.idle_state == State.FAILED):
        return None
    run = tx.one(_LAST_COMPLETED, task_id=task.id)
    if not run or run.outcome != Outcome.UNVERIFIED or run.stage != task.stage:
        return None
    if task.stage:
        return run
    judged = tx.require(OUTBOX, run.message_id)
    return run if (judged.from_bot, judged.body) == (message.from_bot, message.body) else None


def for_agent(tx: Tx, task: TaskRow, message: MessageRow) -> list[Part]:
    """Return `parts`, plus an agent's context, instructions and the answers that it waited for.

    A session that is resumed after delegating has the request already, and gets only what is new.
    """
    bot = message.to_bot
    earlier = agent_sessions.latest(tx, task.id, bot, tx.settings.bot(bot).agent)
    begun = bool(earlier and earlier.message_id == message.id)
    same = {"task_id": task.id, "message_id": message.id, "session": earlier and earlier.session}
    delegated = tx.one(_LAST_DELEGATED, **same) if begun else None
    found: list[Part]
    if delegated:
        found = [
            f"You are resumed on message {message.id}. {message.from_bot} has no answer yet: your "
            "final text is that answer, so make it whole, in the form that was asked for.",
            "Give your verdict in this turn." if task.stage == Stage.VALIDATE else "",
            *steering.earlier(tx, task, message, delegated.ended_at or 0),
            *_rejection(tx, task, message),
        ]
    else:
        about = f", about {message.subject!r}" if message.subject and not task.stage else ""
        found = [
            "" if access.token_sender(message) else context.for_worker(tx, task),
            f"You are {bot}, a bot on Crossbus. This is message {message.id} (task "
            f"{lookup.task_ref(task.id)}), from {message.from_bot}{about}. Your final text is your "
            "answer, and goes back to the sender; you need call no tool to reply. If you `send` "
            "work to other bots, end your turn: you are resumed with their answers.",
            *recap.worktree(tx, task),
            *(() if earlier else recap.conversation(tx, message)),
            *parts(tx, task, message),
            "[You began on this in an earlier turn. Go on from there, and redo nothing.]"
            if begun
            else "",
        ]
    if task.delegates:
        found += recap.outcomes(tx, task, message, new_session=not delegated)
    for row in tx.all(_ANSWERED, task_id=task.id, message_id=message.id):
        if not row.used_by and (not delegated or (row.decided_at or 0) >= delegated.started_at):
            found.append(_decided(row))
    if message.answer_schema:
        found.append(json_instruction(message.answer_schema))
    return [part for part in found if part]


def json_instruction(schema: str) -> str:
    return (
        "[A program reads your answer. Whatever else you are told, it must be one JSON value, "
        f"and nothing more, that fits this JSON Schema.]\n{schema}"
    )


def _decided(row: DecisionRow) -> str:
    if row.kind == "permission":
        allowed = f"{row.decided_by} has now allowed it. Make that call again."
        return (
            f"[You asked for permission. {row.text}]\n{decisions.verdict_of(row).reason or allowed}"
        )
    answer = "\n".join(filter(None, (row.answer, row.feedback)))
    return (
        f"[You asked {row.put_to or 'a person'}: {row.text}]\n{row.decided_by} answered: {answer}"
    )


def _stage_prompt(tx: Tx, task: TaskRow, stage: Stage, message: MessageRow) -> str:
    brief = tx.require(BRIEF, task.id)
    settings = boards.layout(tx, task.board_id).settings.stage(stage)
    own = settings.prompt if stage is not Stage.SPLIT else None
    texts = [
        "" if tx.settings.bot(message.to_bot).agent else settings.persona,
        Template(own or STAGE_PROMPTS[stage]).safe_substitute(
            task=lookup.task_ref(task.id),
            title=task.title,
            request=brief.request or task.title,
            refined=brief.refined,
            scope=brief.scope,
        ),
    ]
    if stage is Stage.REFINE and (brief.refined or brief.scope):
        texts.append(f"[The draft so far]\n{brief.refined}\n\n{brief.scope}")
    judged = tx.one(_LAST_VERDICT, task_id=task.id) if stage is Stage.DEVELOP else None
    if judged and judged.verdict == "fail":
        findings = judged.findings or tx.require(OUTBOX, judged.message_id).response
        texts.append(f"[Validation failed, with these findings]\n{findings}")
    if message.body not in (brief.request, *gates.DEFAULT_INSTRUCTIONS.values()):
        texts.append(f"[From {message.from_bot}]\n{message.body}")
    return "\n\n".join(filter(None, texts))
