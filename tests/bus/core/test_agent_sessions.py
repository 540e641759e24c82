import pytest
from hypothesis import given
from hypothesis import strategies as st

from bus.base.agents import PROGRAMS
from bus.base.states import Outcome
from bus.core import agent_sessions
from bus.core.agent_sessions import Usage
from bus.errors import ConfigError, Forbidden, NotFound, Refused
from bus.queue.runs import Result
from bus.work import dispatch, messages

SAMPLES = {
    "model": '"large"',
    "persona": '"Be brief."',
    "profile": '"work"',
    "allowed_tools": '["Edit"]',
    "denied_tools": '["Edit"]',
    "daily_budget_usd": "5",
}


@pytest.fixture(autouse=True)
def _bots(rig):
    rig.configure("""
        [bots.coder]
        agent = "claude"
        [bots.critic]
        agent = "codex"
    """)


def turn(rig, results=None):
    orders = rig.system(dispatch.cycle, results or {}, (), ["coder", "critic"])
    return next(iter(orders.new), None)


def used(session, total=0):
    figures = {"input_tokens": total, "output_tokens": 0, "cost_usd": 0}
    return Usage(session, figures, frozenset({"input_tokens"}))


def converse(rig, bot, usage, task=None):
    """One message, run and answered. Gives its run as it was handed out."""
    rig.person(messages.send, bot, "Hello", task=task)
    job = turn(rig)
    turn(rig, {job.token: Result(Outcome.ANSWERED, "Hello", usage)})
    return job


def test_a_session_belongs_to_one_task_and_one_bot(rig):
    task = converse(rig, "coder", used("one")).task
    assert converse(rig, "coder", used("two")).session is None
    assert converse(rig, "critic", used("three"), task).session is None
    assert converse(rig, "coder", used("one"), task).session == "one"


def test_a_lost_session_is_replaced_and_costs_no_attempt(rig):
    task = converse(rig, "coder", used("one")).task
    converse(rig, "critic", used("two"), task)
    rig.person(messages.send, "coder", "Again", task=task)
    again = turn(rig, {turn(rig).token: Result(Outcome.SESSION_LOST, "Gone", used("one"))})
    assert (again.session, again.attempt) == (None, 1)
    turn(rig, {again.token: Result(Outcome.ANSWERED, "Hello", used("three"))})
    assert converse(rig, "critic", used("two"), task).session == "two"


@given(spent=st.lists(st.integers(0, 10**9), min_size=1, max_size=4))
def test_running_totals_are_taken_apart_into_runs(rig, spent):
    task = None
    for runs in range(1, len(spent) + 1):
        task = converse(rig, "coder", used("one", sum(spent[:runs])), task).task
    assert [run.input_tokens for run in rig.show(task).runs] == spent


def test_a_chat_holds_workers_off_until_it_ends_or_dies(rig):
    with pytest.raises(NotFound, match="no agent session"):
        rig.person(agent_sessions.hold_session, converse(rig, "coder", None).task)
    task = converse(rig, "coder", used("one")).task
    with pytest.raises(Forbidden):
        rig.agent("coder")(agent_sessions.hold_session, task)
    assert rig.person(agent_sessions.hold_session, task).id == "one"
    with pytest.raises(Refused, match="another chat"):
        rig.person(agent_sessions.hold_session, task)

    rig.person(messages.send, "coder", "More", task=task)
    for _ in range(3):
        rig.skip_ahead(agent_sessions.CHAT_LEASE / 2)
        assert turn(rig) is None
        rig.person(agent_sessions.renew_hold, task)
    rig.skip_ahead(agent_sessions.CHAT_LEASE + 1)
    assert turn(rig).session == "one"


@pytest.mark.sqlite_only
@pytest.mark.parametrize("agent", PROGRAMS)
def test_a_setting_is_honoured_or_refused(rig, agent):
    program = PROGRAMS[agent]
    honoured = {*program.settings, "allowed_tools", "denied_tools"}
    honoured |= {"daily_budget_usd"} if program.reports_cost else set()
    named = 'acp = ["other"]' if agent == "acp" else f'agent = "{agent}"'
    for key, value in SAMPLES.items():
        settings = f"[bots.coder]\n{named}\n{key} = {value}"
        if key in honoured:
            assert getattr(rig.configure(settings).store.settings.bot("coder"), key)
        else:
            with pytest.raises(ConfigError, match=f"{agent} .*{key}"):
                _ = rig.configure(settings).store
