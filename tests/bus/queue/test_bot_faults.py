from random import Random

import pytest

from bus.admin import status
from bus.base.states import Outcome
from bus.errors import ConfigError
from bus.work import control
from tests.team import Team


def hire(rig, **settings):
    lines = "".join(f"{key} = {value}\n" for key, value in settings.items())
    return Team(rig, f'[bots.coder]\nagent = "codex"\n{lines}')


def work(team, fails):
    """Play the bot until it takes no more. `fails` gives the error for a message's id, or None."""
    idle = 0
    while idle < 2:
        turns = team.start_all("coder")
        for turn in turns:
            if error := fails(turn.job.message_id):
                turn.end(f"{error} (request req_{turn.job.token})", Outcome.FAILED, tokens=0)
            else:
                turn.end()
        idle = 0 if turns else idle + 1
        team.rig.skip_ahead(0 if turns else 7200)


def coder(rig):
    return rig.person(status.status, "coder").bots[0]


@pytest.mark.parametrize("seed", range(10))
def test_an_error_that_every_message_gets_loses_none_of_the_queue(rig, seed):
    chance = Random(seed)
    options = {"attempts": [1, 3], "concurrency": [1, 2, 5], "retry_delay": [0, 5]}
    team = hire(rig, **{key: chance.choice(values) for key, values in options.items()})
    sent = [team.ask("coder", priority=chance.randrange(3)) for _ in range(chance.randrange(2, 12))]
    for _ in range(2):  # resuming too soon loses nothing either
        work(team, lambda _: "400 This organization has been disabled")
        assert {team.now(one).status for one in sent} == {"pending"}
        assert "organization has been disabled" in coder(rig).reason
        rig.person(control.resume, "coder")
    assert len(rig.person(status.status).alerts) == 2
    work(team, lambda _: None)
    assert {team.now(one).status for one in sent} == {"done"}


@pytest.mark.parametrize("attempts", [1, 3])
@pytest.mark.parametrize("bad", [{1}, {1, 2}, {2, 4}, {5}])
def test_a_bad_message_fails_alone(rig, attempts, bad):
    team = hire(rig, attempts=attempts)
    sent = [team.ask("coder") for _ in range(5)]
    work(team, lambda id: "400 Bad image" if id in bad else None)
    assert [team.now(one).status for one in sent] == [
        "failed" if one.id in bad else "done" for one in sent
    ]
    assert not coder(rig).paused


def test_bad_messages_that_paused_the_bot_fail_once_it_has_worked(rig):
    team = hire(rig, attempts=1)
    sent = [team.ask("coder") for _ in range(4)]
    for _ in range(2):
        work(team, lambda id: "400 Bad image" if id < 4 else None)
        rig.person(control.resume, "coder")
    assert [team.now(one).status for one in sent] == ["failed", "failed", "failed", "done"]


@pytest.mark.parametrize("case", ["one task", "other words"])
def test_failures_that_say_nothing_of_the_bot_do_not_pause_it(rig, case):
    team = hire(rig, attempts=1)
    sent = [team.ask("coder")]
    sent += [team.ask("coder", task="t1" if case == "one task" else None) for _ in range(3)]
    work(team, lambda id: "Bad session" if case == "one task" else "Bad " + "abcde"[id])
    assert {team.now(one).status for one in sent} == {"failed"}


def test_a_budget_of_tokens_pauses_any_agent_until_midnight(rig):
    team = hire(rig, daily_budget_tokens=1000)
    for _ in range(3):
        team.ask("coder")
    for _ in range(2):
        team.start("coder").end(tokens=300)
    assert not team.start("coder")
    assert "spent 1,200 of its 1,000-token budget" in coder(rig).reason
    assert coder(rig).remedy == "bus config bots.coder.daily_budget_tokens AMOUNT"
    assert len(rig.person(status.status).alerts) == 1
    rig.skip_ahead(26 * 3600)
    assert team.start("coder")
    with pytest.raises(ConfigError, match="only an agent reports tokens"):
        rig.configure('[bots.coder]\ncommand = "cat"\ndaily_budget_tokens = 5')
