"""Whatever callers, workers and the clock do, in whatever order, the promises hold."""

from collections import Counter
from contextlib import suppress

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)
from sqlalchemy import select

from bus.admin import maintenance, status
from bus.base.states import Outcome
from bus.errors import Refused
from bus.queue.runs import Result
from bus.store.models import BOT, DELIVERY, OUTBOX, RUN, TASK
from bus.work import control, dispatch, leases, messages

SETTINGS = """
    [dispatcher]
    max_workers = 2
    [maintenance]
    keep_finished = "36000d"
    [bots.sender]
    webhook = "http://127.0.0.1:9/"
    [bots.puller]
    [bots.one]
    command = "cat"
    [bots.two]
    command = "cat"
    concurrency = 2
"""
SPAWNED = ["one", "two"]
bots = st.sampled_from(["puller", *SPAWNED])
picks = st.integers(0, 50)


def pick(items, number):
    return list(items)[number % len(items)]


class Promises(RuleBasedStateMachine):
    def __init__(self, rig):
        super().__init__()
        self.rig = rig
        self.sent = []  # every acknowledged message
        self.tokens = []  # every run ever given out, live or not
        self.ended = {}
        rig.system(lambda tx: [tx.run(table.delete()) for table in (DELIVERY, TASK, BOT)])

    def rows(self, table):
        return self.rig.system(lambda tx: tx.all(select(table)))

    @rule(
        to=bots,
        link=st.sampled_from([None, "task", "after"]),
        n=picks,
        later=st.booleans(),
        inside=st.booleans(),
    )
    def send(self, to, link, n, later, inside):
        other = link and self.sent and pick(self.sent, n).task
        options = {link: [other] if link == "after" else other} if other else {}
        run = pick(self.tokens, n) if inside and self.tokens else None
        with suppress(Refused):
            sender = self.rig.agent("sender", run=run)
            self.sent.append(
                sender(
                    messages.send, to, "hi", at="1m" if later else None, awaited=inside, **options
                )
            )

    @rule()
    def dispatch(self):
        self.tokens += [
            job.token for job in self.rig.system(dispatch.cycle, {}, self.tokens, SPAWNED).new
        ]

    @rule()
    def claim(self):
        if job := self.rig.agent("puller").block(leases.claim):
            self.tokens.append(job.run)

    @precondition(lambda self: self.tokens)
    @rule(n=picks, outcome=st.sampled_from([Outcome.ANSWERED, *Outcome]))
    def report(self, n, outcome):
        token = pick(self.tokens[-4:], n)
        self.rig.system(dispatch.cycle, {token: Result(outcome, token)}, self.tokens, [])

    @precondition(lambda self: self.sent)
    @rule(n=picks, action=st.sampled_from(["cancel", "retry", "reply"]))
    def steer(self, n, action):
        message = pick(self.sent, n)
        with suppress(Refused):
            if action == "cancel":
                self.rig.person(control.cancel, message.id)
            elif action == "reply":
                self.rig.person(messages.reply, message.id, "by hand")
            elif (again := self.rig.person(control.retry, message.id)).id != message.id:
                self.sent.append(again)

    @rule(seconds=st.sampled_from([10, 400, 8 * 86400]))
    def let_time_pass(self, seconds):
        self.rig.skip_ahead(seconds)
        self.rig.system(dispatch.sweep)
        self.rig.system.block(maintenance.clean)

    @invariant()
    def a_message_is_kept_ends_once_and_its_sender_is_owed_word_once(self):
        stored = {row.id: row for row in self.rows(OUTBOX)}
        assert stored.keys() == {message.id for message in self.sent}
        ended = {
            id: (row.status, row.response, row.error)
            for id, row in stored.items()
            if row.finished_at
        }
        assert self.ended.items() <= ended.items()
        self.ended = ended
        assert Counter(row.message_id for row in self.rows(DELIVERY)) == Counter(ended.keys())
        counts = Counter(row.status for row in stored.values())
        assert +Counter(self.rig.person(status.status).messages) == counts

    @invariant()
    def an_answer_is_that_of_the_one_run_that_was_live(self):
        answered = [run for run in self.rows(RUN) if run.outcome == "answered"]
        answers = {id: text for id, (how, text, _) in self.ended.items() if how == "done"}
        assert sorted(run.message_id for run in answered) == sorted(answers)
        assert all(
            answers[run.message_id] in (f"{run.id}-{run.secret}", "by hand") for run in answered
        )

    @invariant()
    def no_more_runs_are_live_than_allowed(self):
        live = [run for run in self.rows(RUN) if not run.outcome]
        assert {task.run_id for task in self.rows(TASK)} - {None} == {run.id for run in live}
        busy = Counter(run.bot for run in live)
        assert busy["one"] <= 1
        assert busy["two"] <= 2

    @invariant()
    def what_is_pending_is_running_or_has_a_reason(self):
        pending = {row.task_id for row in self.rows(OUTBOX) if row.status == "pending"}
        for task in self.rows(TASK):
            assert (task.state in ("queued", "running", "waiting")) == (task.id in pending)
            if task.id in pending and task.state != "running":
                assert self.rig.show(f"t{task.id}").reason


def test_the_promises_hold(rig):
    rig.configure(SETTINGS)
    limits = settings(max_examples=25, stateful_step_count=40)
    run_state_machine_as_test(lambda: Promises(rig), settings=limits)
