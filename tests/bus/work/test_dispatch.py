import pytest

from bus.queue.outbox import Draft
from bus.work import control, dispatch, messages

SETTINGS = """
    [dispatcher]
    max_workers = 2
    [bots.wide]
    command = "cat"
    concurrency = 2
    [bots.other]
    command = "cat"
"""


@pytest.fixture
def stuck(rig):
    """The tokens of two stuck runs, which is as many as there are workers."""
    rig.configure(SETTINGS).person(messages.send_many, [Draft("wide", "work")] * 2)
    tokens = [job.token for job in rig.system(dispatch.cycle, {}, [], ["wide"]).new]
    for token in tokens:
        rig.system(dispatch.report_stuck, token, "something lives on")
    return tokens


def test_stuck_runs_hold_up_only_their_own_bot(rig, stuck):
    rig.person(messages.send_many, [Draft("wide", "more"), Draft("other", "work")])
    started = rig.system(dispatch.cycle, {}, stuck, ["wide", "other"]).new
    assert [job.bot for job in started] == ["other"]


def test_forcing_a_cancelled_run_to_let_go_sends_nothing_again(rig, stuck):
    rig.person(control.cancel, "t1")
    rig.person(control.retry, "t1", force=True)
    task = rig.show("t1")
    assert (task.state, len(task.messages), task.runs[0].outcome) == ("cancelled", 1, "cancelled")


def test_a_claim_that_its_dispatcher_never_heard_of_is_given_out_again(rig, stuck):
    assert [job.token for job in rig.system(dispatch.cycle, {}, stuck[:1], []).new] == stuck[1:]
