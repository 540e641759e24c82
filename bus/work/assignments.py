"""A run's assignment, built when it is claimed, and its input, read after the claim commits."""

from dataclasses import dataclass
from typing import NamedTuple

from bus.base.home import Home
from bus.base.operation import reading
from bus.base.schemas import Fit
from bus.base.states import Outcome, Stage
from bus.core import agent_sessions, attachments, card_files, current, lookup
from bus.core.attachments import File
from bus.queue import bases, typed_answers
from bus.queue.bases import Start
from bus.settings.boards import BoardSettings, StageSettings
from bus.settings.bots import BotSettings
from bus.settings.services import Limits
from bus.store.models import BOARD, OUTBOX, TASK, MessageRow, RunRow, TaskRow
from bus.store.rows import only
from bus.store.sql import arg
from bus.store.transaction import Tx
from bus.work import leases, prompts, run_files

# A message's columns without its texts, which are too large to read under the write lock.
HEADER = (
    "id",
    "from_bot",
    "to_bot",
    "attempts",
    "attached",
    "dependent",
    "key",
    "fresh",
    "answer_schema",
)
_HEADER_OF = only(OUTBOX.select(), *HEADER).where(OUTBOX.c.id == arg("id"))


@dataclass(frozen=True, slots=True)
class Assignment:
    """Everything that a host needs to start or adopt one run."""

    token: str
    task: str
    message_id: int
    bot: str
    sender: str
    attempt: int
    age: float  # seconds since it was claimed
    stop: Outcome | None  # a stop that was already requested, perhaps by an earlier daemon
    key: str | None
    has_files: bool  # or may have, from the answers that it comes after
    schema: str | None  # the JSON Schema that its answer must fit
    agent: str | None
    session: str | None
    stage: Stage | None
    settings: BotSettings
    board: BoardSettings
    limits: Limits
    project: str | None  # the folder of the board's project
    worktree: str | None
    start: Start

    @property
    def stage_settings(self) -> StageSettings | None:
        return self.board.stage(self.stage) if self.stage else None

    @property
    def timeout(self) -> float:
        return (self.stage_settings or self.settings).timeout

    @property
    def read_only(self) -> bool:
        return self.stage in (Stage.REFINE, Stage.SPLIT)

    def folders(self, home: Home) -> run_files.Folders:
        return run_files.folders(home, self.token, self.task, self.bot, self.agent)


class Input(NamedTuple):
    prompt: list[prompts.Part]
    given: run_files.Given
    kept: list[File]  # what its earlier turns left for the answer


def for_run(
    tx: Tx, run: RunRow, task: TaskRow | None = None, header: MessageRow | None = None
) -> Assignment:
    task = task or tx.require(TASK, run.task_id)
    header = header or tx.all(_HEADER_OF, id=run.message_id)[0]
    board = tx.require(BOARD, task.board_id)
    earlier = run.agent and agent_sessions.latest(tx, task.id, run.bot, run.agent)
    bot, rules = tx.settings.bot(run.bot), tx.settings.board_named(board.name)
    start = bases.STARTS.get(tx, task.id) if bases.follows_sender(bot, rules) else None
    return Assignment(
        token=current.run_token(run),
        task=lookup.task_ref(task.id),
        message_id=header.id,
        bot=run.bot,
        sender=header.from_bot,
        attempt=run.attempt,
        age=tx.now - run.started_at,
        stop=Outcome(run.stop) if run.stop else None,
        key=header.key,
        has_files=bool(header.attached or header.dependent or card_files.of(tx, task)),
        schema=header.answer_schema,
        agent=run.agent,
        session=earlier.session if earlier else None,
        stage=Stage(run.stage) if run.stage else None,
        settings=bot,
        board=rules,
        limits=tx.settings.limits,
        project=board.path,
        worktree=task.worktree,
        start=start or Start(),
    )


@reading
def for_token(tx: Tx, token: str) -> Assignment:
    """Return the assignment of an ended run, so that a person can take over its session."""
    return for_run(tx, leases.require_run(tx, token))


@reading
def fit_of(tx: Tx, token: str, output: str) -> Fit:
    """Check a run's answer on the run's own thread, so that the dispatcher need not."""
    run = leases.require_run(tx, token)
    (header,) = tx.all(_HEADER_OF, id=run.message_id)
    return typed_answers.fit(tx, header, output if run.draft is None else run.draft)


@reading
def input_of(tx: Tx, token: str) -> Input:
    """Return the prompt and the attached files for a run's worker."""
    run = leases.require_run(tx, token)
    task = tx.require(TASK, run.task_id)._replace(stage=run.stage)
    message = tx.require(OUTBOX, run.message_id)
    prompt = (prompts.for_agent if run.agent else prompts.parts)(tx, task, message)
    return Input(
        prompt, run_files.given(tx, task, message), attachments.load(message.response_files)
    )
