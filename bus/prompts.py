"""What a worker is handed."""

from string import Template

from sqlalchemy import select

from bus import boards, context, decisions, gates, lookup, sessions, tasks
from bus.models import BRIEF, DECISION, OUTBOX, RUN
from bus.states import Outcome, Stage, State, Status
from bus.store.sql import Row, among, arg
from bus.store.transaction import Tx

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

_RUNS = select(RUN).where(RUN.c.task_id == arg("task_id")).order_by(RUN.c.id.desc())
_LAST_JUDGED = _RUNS.where(among(RUN.c.outcome, (Outcome.ANSWERED, Outcome.UNVERIFIED))).limit(1)
_LAST_VERDICT = _RUNS.where(RUN.c.verdict.is_not(None), RUN.c.outcome == Outcome.ANSWERED).limit(1)
_LAST_ANSWER = lookup.NEWEST_MESSAGE.where(OUTBOX.c.status == Status.DONE)
_ANSWERED = decisions.OF_TASK.where(
    DECISION.c.message_id == arg("message_id"), DECISION.c.status == Status.DONE
)


def work(tx: Tx, task: Row, message: Row) -> str:
    """The message, and after it whatever else it needs. Usually that is nothing."""
    parts = [_stage_prompt(tx, task, message) if task.stage else message.body]
    if message.dependent:
        for earlier in tx.all(tasks.DEPENDENCIES, message_id=message.id):
            if answer := tx.one(_LAST_ANSWER, task_id=earlier.id):
                ref = lookup.task_ref(earlier.id)
                parts.append(f"[The answer of {answer.to_bot} to {ref}]\n{answer.response}")
    if rejected := _rejected(tx, task, message):
        parts.append(f"[The last attempt was not accepted]\n{rejected.error}")
    return "\n\n".join(parts)


def _rejected(tx: Tx, task: Row, message: Row) -> Row:
    """The run at this same work that `verify` turned down, even if a person has retried since."""
    if not (message.attempts or task.stage or task.rest == State.FAILED):
        return None
    run = tx.one(_LAST_JUDGED, task_id=task.id)
    if not run or run.outcome != Outcome.UNVERIFIED or run.stage != task.stage:
        return None
    return run if task.stage or tx.get(OUTBOX, run.message_id).body == message.body else None


def for_agent(tx: Tx, task: Row, message: Row) -> str:
    bot, ref = message.to_bot, lookup.task_ref(task.id)
    about = f", about {message.subject!r}" if message.subject and not task.stage else ""
    parts = [
        context.for_worker(tx, task, bot),
        f"You are {bot}, a bot on Crossbus. This is message {message.id} (task {ref}), from "
        f"{message.from_bot}{about}. Your final text is your answer, and goes back to the sender; "
        "you need call no tool to reply.",
        work(tx, task, message),
    ]
    earlier = sessions.latest(tx, task.id, bot, tx.settings.bot(bot).agent)
    if earlier and earlier.message_id == message.id:
        parts.append("[You began on this in an earlier turn. Go on from there, and redo nothing.]")
    for row in tx.all(_ANSWERED, task_id=task.id, message_id=message.id):
        answer = "\n".join(filter(None, (row.answer, row.feedback)))
        parts.append(f"[You asked a person: {row.text}]\n{row.decided_by} answered: {answer}")
    return "\n\n".join(filter(None, parts))


def _stage_prompt(tx: Tx, task: Row, message: Row) -> str:
    stage, brief = Stage(task.stage), tx.get(BRIEF, task.id)
    settings = boards.layout(tx, task.board_id).settings.stage(stage)
    own = settings.prompt if stage is not Stage.SPLIT else None
    parts = [
        "" if tx.settings.bot(message.to_bot).agent else settings.persona,
        Template(own or STAGE_PROMPTS[stage]).safe_substitute(
            task=lookup.task_ref(task.id),
            title=task.title,
            request=brief.request or task.title,
            refined=brief.refined,
            scope=brief.scope,
        ),
    ]
    if stage is Stage.REFINE and brief.scope:
        parts.append(f"[The draft so far]\n{brief.refined}\n\n{brief.scope}")
    judged = tx.one(_LAST_VERDICT, task_id=task.id) if stage is Stage.DEVELOP else None
    if judged and judged.verdict == "fail":
        findings = judged.findings or tx.get(OUTBOX, judged.message_id).response
        parts.append(f"[Validation failed, with these findings]\n{findings}")
    if message.body not in (brief.request, *gates.PLAIN_ORDERS.values()):
        parts.append(f"[From {message.from_bot}]\n{message.body}")
    return "\n\n".join(filter(None, parts))
