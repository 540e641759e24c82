"""A person retries work that an agent delegated."""

import pytest

from bus.base.states import Outcome
from bus.work import control
from tests.bus.queue.test_delegation import delegate
from tests.bus.queue.test_delegation import team as team


def test_a_waiting_lead_gets_the_new_outcome_in_place_of_the_failure(rig, team):
    request, bad, _ = delegate(team, "script", "coder")
    team.start("script").end("No such file", Outcome.FAILED)
    assert rig.person(control.retry, bad.task).resumes_sender
    team.start("coder").end()
    assert not team.start("lead")
    team.start("script").end("Found it")
    turn = team.start("lead")
    assert "Found it" in turn.prompt
    assert "No such file" not in turn.prompt
    turn.end()
    assert rig.show(request.task).column == "Done"


def test_a_lead_that_is_reading_the_failure_waits_again(rig, team):
    request, bad = delegate(team, "script")
    team.start("script").end("No such file", Outcome.FAILED)
    turn = team.start("lead")
    again = rig.person(control.retry, bad.id)
    turn.end("It failed")
    assert team.now(request).status == "pending"
    rig.person(control.cancel, request.id)
    assert team.now(again).status == "cancelled"


def test_leads_that_have_answered_are_each_resumed_once(rig, team):
    request, _ = delegate(team, "coder")
    middle = team.start("coder")
    parts = middle.send("script"), middle.send("script")
    middle.end()
    while turns := team.start_all("script"):
        for turn in turns:
            turn.end("No such file", Outcome.FAILED)
    team.start("coder").end("Both failed")
    team.start("lead").end("Nothing was made")

    for part in parts:
        rig.person(control.retry, part.id)
    assert rig.show(request.task).waiting_on == ["coder"]
    assert not team.start_all("lead", "coder")
    while turns := team.start_all("script"):
        for turn in turns:
            turn.end("Found it")
    middle = team.start("coder")
    assert middle.prompt.count("]\nFound it") == 2
    middle.end("Both work")
    lead = team.start("lead")
    assert "]\nBoth work" in lead.prompt
    lead.end("All made")
    card = rig.show(request.task)
    assert [one.response for one in card.messages] == ["Nothing was made", "All made"]
    assert card.column == "Done"


@pytest.mark.parametrize("case", ["cancelled", "no reply"])
def test_a_lead_that_wants_no_outcome_is_left_alone(rig, team, case):
    request, turn = team.ask("lead"), team.start("lead")
    part = turn.send("script", reply=case != "no reply")
    turn.end()
    rig.person(control.cancel, request.id if case == "cancelled" else part.id)
    assert not rig.person(control.retry, part.id).resumes_sender
    team.start("script").end()
    assert not team.start("lead")
