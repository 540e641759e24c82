"""Live runs and their tokens, and the run or thread that the caller is working in."""

import re
from hmac import compare_digest

from bus.base.states import Topic
from bus.store.models import RUN, TASK, THREAD, RunRow, TaskRow
from bus.store.sql import arg
from bus.store.transaction import Tx

BY_THREAD = TASK.select().join(THREAD).where(THREAD.c.external_id == arg("thread"))
LIVE_RUNS = RUN.select().where(RUN.c.outcome.is_(None))
_LEASED = LIVE_RUNS.where(RUN.c.bot == arg("bot"), RUN.c.host.is_(None), ~RUN.c.batched)
_NUDGE = RUN.update().where(RUN.c.id == arg("run")).values(nudges=RUN.c.nudges + 1)


def run_token(run: RunRow) -> str:
    return f"{run.id}-{run.secret}"


def run_by_token(tx: Tx, token: str) -> RunRow | None:
    """Return the run with that token, or None if this bus did not issue it."""
    id, _, secret = token.partition("-")
    run = tx.get(RUN, int(id.strip())) if re.fullmatch("[0-9]{1,18}", id.strip()) else None
    if not run or (run.bot != tx.actor.name and tx.actor.confined):
        return None
    return run if compare_digest(run.secret.encode(), secret.encode(errors="replace")) else None


def nudge(tx: Tx, run_id: int) -> None:
    """Tell a run's host that there is news for its turn: a verdict, or a message to join it."""
    tx.post(_NUDGE, run=run_id)
    tx.wake.add(Topic.WORK)


def own_run(tx: Tx) -> RunRow | None:
    """Return the caller's run: the one its run token names, or else the last that it claimed."""
    if "run" not in tx.cache:
        actor = tx.actor
        if actor.run:
            run = run_by_token(tx, actor.run)
            if run and run.outcome:
                task = tx.require(TASK, run.task_id)
                if (later := tx.get(RUN, task.run_id)) and later.spawned_by == run.id:
                    run = later  # its process is taking a later turn
                elif (task.chat_until or 0) > tx.now:
                    tx.cache["chat"], run = task.id, None  # a person has taken over its session
            tx.cache["run"] = run
        else:
            leased = [] if actor.person else tx.all(_LEASED, bot=actor.name)
            tx.cache["run"] = max(leased, key=lambda run: run.id, default=None)
    found: RunRow | None = tx.cache["run"]
    return found


def own_task_unchecked(tx: Tx) -> TaskRow | None:
    """Return the task of the caller's run or thread, without checking that it may read it."""
    if run := own_run(tx):
        return tx.get(TASK, run.task_id)
    if "chat" in tx.cache:
        return tx.get(TASK, tx.cache["chat"])
    return tx.one(BY_THREAD, thread=tx.actor.thread) if tx.actor.thread else None
