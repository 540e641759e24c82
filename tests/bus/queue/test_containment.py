"""A fault in one message fails that message, and the rest of the dispatcher's turn goes on."""

import tracemalloc
from decimal import Decimal

import pytest

from bus.admin import status
from bus.base.states import Outcome
from bus.core import events
from bus.core.agent_sessions import Usage
from bus.errors import Invalid, StoreError
from bus.queue.outbox import Draft
from bus.queue.runs import Result
from bus.store.transaction import Tx
from bus.work import assignments, dispatch, leases, messages, prompts

SETTINGS = '[bots.echo]\ncommand = "cat"\nconcurrency = 3\n[bots.puller]\n'
FIGURES = {"input_tokens": 1, "output_tokens": 1, "cost_usd": 0}
POISON = {
    "null": Result(Outcome.ANSWERED, "hi", Usage("s", FIGURES | {"cost_usd": None})),
    "too large": Result(Outcome.ANSWERED, "hi", Usage("s", FIGURES | {"input_tokens": 2**70})),
    "of no known type": Result(
        Outcome.ANSWERED, "hi", Usage("s", FIGURES | {"cost_usd": Decimal("1e400")})
    ),
    "half a character": Result(Outcome.ANSWERED, "\ud800"),
}


@pytest.fixture
def rig(rig):
    rig.configure(SETTINGS).person(messages.send_many, [Draft("echo", "hello")] * 3)
    return rig


def turn(rig, results=None, known=()):
    return rig.system(dispatch.cycle, results or {}, known, ["echo"])


def statuses(rig):
    return [message.status for message in reversed(rig.person(messages.history))]


def break_events(monkeypatch, kinds, error):
    """Make these events raise for the task t2."""
    emit = events.emit

    def broken(tx, kind, task=None, *args, **options):
        if kind in kinds and task.id == 2:
            raise error
        emit(tx, kind, task, *args, **options)

    monkeypatch.setattr(events, "emit", broken)


@pytest.mark.parametrize("poison", POISON)
def test_a_result_that_cannot_be_stored_fails_its_message_alone(rig, poison):
    tokens = [job.token for job in turn(rig).new]
    results = dict.fromkeys(tokens, Result(Outcome.ANSWERED, "hi")) | {tokens[1]: POISON[poison]}
    assert not turn(rig, results, tokens).live
    assert statuses(rig) == ["done", "failed", "done"]
    assert "could not handle it" in rig.show("t2").messages[0].error
    assert [alert.task for alert in rig.person(status.status).alerts] == ["t2"]


@pytest.mark.parametrize("kinds", [["started"], ["started", "failed"]])
def test_a_claim_that_raises_fails_its_message_alone(rig, monkeypatch, kinds):
    break_events(monkeypatch, kinds, KeyError("broken"))
    assert [job.task for job in turn(rig).new] == ["t1", "t3"]
    assert (statuses(rig), rig.show("t2").state) == (["pending", "failed", "pending"], "failed")
    assert [alert.task for alert in rig.person(status.status).alerts] == ["t2"]


def test_the_databases_own_trouble_fails_no_message(rig, monkeypatch):
    break_events(monkeypatch, ["started"], OSError(28, "No space left on device"))
    with pytest.raises(StoreError):
        turn(rig)
    monkeypatch.undo()
    assert len(turn(rig).new) == 3


def test_large_answers_are_read_after_the_claim_and_one_at_a_time(rig):
    size = 1_000_000
    rig.configure(f"{SETTINGS}[limits]\nmax_input_bytes = {5 * size}")
    earlier = rig.person(messages.send_many, [Draft("puller", "hello")] * 20)
    for message in earlier:
        claim = rig.agent("puller").block(leases.claim)
        rig.agent("puller")(messages.reply, message.id, "x" * size, claim.run)
    rig.person(messages.send, "echo", "sum up", after=[one.task for one in earlier], priority=1)
    tracemalloc.start()
    try:
        job = turn(rig).new[0]
        claiming = tracemalloc.get_traced_memory()[1]
        prompt = rig.system(assignments.input_of, job.token).prompt
        streamed = sum(text.count("x") for text in prompts.stream(rig.system, prompt))
        streaming = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert (claiming < size, streamed, streaming < 8 * size) == (True, 20 * size, True)
    with pytest.raises(Invalid, match="max_input_bytes"):
        rig.prompt(job)


def test_bots_with_no_work_cost_a_turn_nothing(rig, monkeypatch):
    idle = [f"idle{number}" for number in range(300)]
    rig.configure(SETTINGS + "".join(f'[bots.{name}]\ncommand = "cat"\n' for name in idle))
    known, statements, execute = [job.token for job in turn(rig).new], [], Tx._execute
    monkeypatch.setattr(Tx, "_execute", lambda *args: statements.append(1) or execute(*args))
    rig.system(dispatch.cycle, {}, known, {"echo", *idle})
    assert len(statements) < 10
