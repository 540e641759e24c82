import pytest

from bus.base.states import Outcome
from bus.errors import Invalid, Refused
from bus.work import control, messages, recap
from tests.team import Team


@pytest.fixture
def team(rig):
    team = Team(rig)
    team.ask("lead", "Name two options")
    team.start("lead").end("Red or teal")
    return team


@pytest.mark.parametrize("outcome", [Outcome.SESSION_LOST, Outcome.CONTEXT_FULL])
def test_a_new_session_is_given_the_conversation(rig, team, outcome):
    message = team.ask("lead", "Go with the second", task="t1")
    turn = team.start("lead")
    assert "Red or teal" not in turn.prompt
    turn.end("It cannot go on", outcome, tokens=0)
    turn = team.start("lead")
    assert not turn.job.session
    parts = "new session", "Name two options", "Red or teal", "Go with the second"
    assert sorted(parts, key=turn.prompt.index) == list(parts)
    turn.end("Teal")
    assert team.now(message).response == "Teal"
    assert "A new session takes over" in rig.show("t1").runs[1].error


def test_fresh_starts_one_new_session(team):
    with pytest.raises(Invalid, match="name its task"):
        team.ask("lead", fresh=True)
    team.ask("lead", task="t1", fresh=True)
    turn = team.start("lead")
    assert not turn.job.session
    assert "Red or teal" in turn.prompt
    turn.end("Killed", Outcome.INTERRUPTED)
    assert team.start("lead").job.session == f"session {turn.job.token}"


def test_a_prompt_that_is_too_long_by_itself_fails_and_the_task_goes_on(team):
    message = team.ask("lead", "x" * 300_000, task="t1")
    while turn := team.start("lead"):
        turn.end("Prompt is too long", Outcome.CONTEXT_FULL, tokens=0)
    assert team.outcomes(message)[1:] == ["context_full", "unusable"]
    assert "too long for the model by itself" in team.now(message).error
    team.ask("lead", task="t1")
    assert len(team.start("lead").prompt) < 1.1 * recap.CONVERSATION_SIZE


def test_work_that_always_fills_the_context_does_not_loop(team):
    message = team.ask("lead")
    while turn := team.start("lead"):
        turn.end("Prompt is too long", Outcome.CONTEXT_FULL)
    assert "max_interruptions" in team.now(message).error


def test_a_long_conversation_keeps_its_first_and_latest_messages(team):
    for number in range(recap.MOST_EXCHANGES + 2):
        team.ask("lead", f"<{number}>", task="t1")
        team.start("lead").end()
    team.ask("lead", task="t1", fresh=True)
    prompt = team.start("lead").prompt
    kept = [text in prompt for text in ("Red or teal", "<0>", f"<{number}>")]
    assert kept == [True, False, True]


def test_it_holds_only_what_the_bot_was_sent_and_the_sender_may_read(rig, team):
    team.ask("coder", task="t1")
    turn = team.start("coder")
    assert "Red or teal" not in turn.prompt
    turn.end()

    holder = rig.agent("puller", confined=True)
    own = holder(messages.send, "lead", "Mine")
    team.start("lead").end("Yours")
    team.ask("lead", "A secret", task=own.task)
    team.start("lead").end()
    with pytest.raises(Refused, match="share their session"):
        holder(messages.send, "lead", "Again", task=own.task, fresh=True)
    rig.person(control.retry, own.id, force=True)
    team.start("lead").end("Gone", Outcome.SESSION_LOST)
    turn = team.start("lead")
    assert "Yours" in turn.prompt
    assert "A secret" not in turn.prompt
