"""A dispatcher's turn: hand in what has finished, and take what its host has room for."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from bus import (
    boards,
    bots,
    events,
    hosts,
    leases,
    lookup,
    outbox,
    prompts,
    queue,
    runs,
    sessions,
    steering,
    waits,
    workflow,
)
from bus.models import BOARD, DISPATCHER, OUTBOX, RUN, TASK
from bus.operation import reading
from bus.runs import Result
from bus.settings.boards import BoardSettings, StageSettings
from bus.settings.bots import BotSettings
from bus.states import Outcome, Role, Stage, State, Topic
from bus.store.sql import Row, arg
from bus.store.transaction import Tx

_WITH_WORKTREE = TASK.select().where(
    TASK.c.worktree.is_not(None),
    TASK.c.host == arg("host"),
    TASK.c.state == State.DONE,
    TASK.c.moved_at < arg("cutoff"),
)


@dataclass(frozen=True, slots=True)
class Assignment:
    """All that a host needs to run, or to adopt, one run."""

    token: str
    task: str
    message_id: int
    bot: str
    sender: str
    attempt: int
    age: float  # seconds since it was claimed
    stop: Outcome | None  # ordered already, perhaps by an earlier daemon
    input: str
    files: Mapping[str, bytes]
    agent: str | None
    session: str | None
    stage: Stage | None
    settings: BotSettings
    stage_settings: StageSettings | None
    board: BoardSettings
    project: str | None  # the folder of the board's project
    worktree: str | None


@dataclass(slots=True)
class Orders:
    live: dict[str, Row] = field(default_factory=dict)  # this host's runs, by token
    new: list[Assignment] = field(default_factory=list)  # those of them that it did not know
    idle_for: float = float("inf")  # seconds until there may be work without a poke


def turn(
    tx: Tx, results: Mapping[str, Result], known: Collection[str], served: Sequence[str]
) -> Orders:
    """`served` names the bots to start work for, those that waited longest first.

    Safe to repeat: a run that is claimed but not `known` is given out again, so adopting a dead
    daemon's runs takes the same path as starting new ones.
    """
    for token, result in results.items():
        if (run := lookup.run_by_token(tx, token)) and not run.outcome:
            runs.finish(tx, run, result)
    wake_at = queue.wake_due(tx)
    everywhere = tx.all(lookup.LIVE_RUNS)
    host = tx.home.host
    orders = Orders({lookup.run_token(run): run for run in everywhere if run.host == host})
    orders.new = [assignment(tx, run) for token, run in orders.live.items() if token not in known]

    working = sum(not (run.waiting_since or run.stuck) for run in orders.live.values())
    room = tx.settings.dispatcher.max_workers - working
    busy = Counter(run.bot for run in everywhere)
    rows = {row.name: row for row in tx.all(bots.ALL)} if room > 0 else {}
    pauses = {name: bots.pause_of(tx, name, rows.get(name)) for name in served}
    ready = [name for name in served if not pauses[name]]
    while room > 0 and ready:
        # The bot with the least running goes next, so a long queue cannot starve a short one.
        name = min(ready, key=busy.__getitem__)
        ready.remove(name)
        settings = tx.settings.bot(name)
        if busy[name] < settings.concurrency and (found := queue.take(tx, name, 1, host)):
            message = queue.message_of(tx, task := found[0])
            token = runs.start(tx, task, message, host=host, agent=settings.agent)
            run = orders.live[token] = lookup.run_by_token(tx, token)
            orders.new.append(assignment(tx, run, task, message))
            busy[name] += 1
            room -= 1
            ready.append(name)

    moments = [wake_at, *(pause.until for pause in pauses.values() if pause)]
    orders.idle_for = min(filter(None, moments), default=float("inf")) - tx.now
    return orders


def assignment(tx: Tx, run: Row, task: Row = None, message: Row = None) -> Assignment:
    task, message = task or tx.get(TASK, run.task_id), message or tx.get(OUTBOX, run.message_id)
    board = tx.get(BOARD, task.board_id)
    board_settings = tx.settings.board_named(board.name)
    earlier = run.agent and sessions.latest(tx, task.id, run.bot, run.agent)
    task = task._replace(stage=run.stage)
    return Assignment(
        token=lookup.run_token(run),
        task=lookup.task_ref(task.id),
        message_id=message.id,
        bot=run.bot,
        sender=message.from_bot,
        attempt=run.attempt,
        age=tx.now - run.started_at,
        stop=run.stop and Outcome(run.stop),
        input="\n\n".join(
            part if isinstance(part, str) else prompts._read(tx, part)
            for part in prompts.for_agent(tx, task, message)
        )
        if run.agent
        else prompts.work(tx, task, message),
        files=outbox.files(tx, message),
        agent=run.agent,
        session=earlier.session if earlier else None,
        stage=run.stage and Stage(run.stage),
        settings=tx.settings.bot(run.bot),
        stage_settings=run.stage and board_settings.stage(run.stage),
        board=board_settings,
        project=board.path,
        worktree=task.worktree,
    )


def order_stop(tx: Tx, token: str, outcome: Outcome) -> None:
    """Committed before any signal, so that a later daemon knows why the worker died."""
    if (run := lookup.run_by_token(tx, token)) and not run.outcome and not run.stop:
        tx.update(RUN, run.id, stop=outcome)


def report_stuck(tx: Tx, token: str, why: str) -> None:
    if run := lookup.run_by_token(tx, token):
        tx.update(RUN, run.id, stuck=why)
        tx.wake.add(Topic.WORK)  # its place under `max_workers` is free


def report_worktree(tx: Tx, task: str, path: str, branch: str) -> None:
    row = lookup.task(tx, task)
    tx.update(TASK, row.id, worktree=path, branch=branch, host=tx.home.host)
    events.emit(tx, "changed", row, f"works on branch {branch}")


def sweep(tx: Tx) -> None:
    """End what has outlived its holder: leases, waits, and by choice a silent host's runs."""
    leases.expire(tx)
    waits.expire(tx)
    workflow.reassign(tx)
    for run in tx.all(lookup.LIVE_RUNS) if tx.backend.shared else ():
        patience = tx.settings.bot(run.bot).reassign_after
        if patience and run.host and run.host != tx.home.host:
            row = tx.get(DISPATCHER, run.host)
            # After an outage every host looks silent, so give them the time to be heard again.
            heard = max(row.seen_at if row else 0, hosts.in_touch_since(tx))
            if tx.now - heard > patience:
                steering.hand_on(tx, tx.get(TASK, run.task_id), f"{run.host} went silent")


def heartbeat(tx: Tx, older_than: float) -> None:
    """Say that this host's long runs are still going."""
    for run in tx.all(lookup.LIVE_RUNS):
        if run.host == tx.home.host and tx.now - run.started_at > older_than:
            task = tx.get(TASK, run.task_id)
            events.emit(tx, "heartbeat", task, message_id=run.message_id, actor=run.bot)


@reading
def last_session(tx: Tx, token: str) -> Assignment:
    """An ended run as it was set up, for a person who takes over its session."""
    return assignment(tx, lookup.run_by_token(tx, token))


@reading
def spent_worktrees(tx: Tx) -> list[Row]:
    """This host's tasks that a person marked done some time ago, and that still own a worktree."""
    rows = tx.all(
        _WITH_WORKTREE, host=tx.home.host, cutoff=tx.now - tx.settings.maintenance.keep_logs
    )
    return [row for row in rows if boards.role_of(tx, row) == Role.DONE]


def forget_worktree(tx: Tx, task_id: int) -> None:
    tx.update(TASK, task_id, worktree=None, branch=None)
