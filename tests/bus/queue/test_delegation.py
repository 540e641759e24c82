from collections import Counter
from contextlib import suppress
from random import Random

import pytest

from bus.admin import maintenance, status
from bus.base.states import Outcome
from bus.board import questions, stage_actions
from bus.errors import Brake, Refused, Stale
from bus.queue import waiting
from bus.queue.outbox import Draft
from bus.work import context, control, dispatch, messages, recap, steering
from tests.staged_board import REFINEMENT, Board
from tests.team import SETTINGS, Team


@pytest.fixture
def team(rig):
    return Team(rig)


def delegate(team, *bots):
    """A request whose lead has written to these bots, and ended its turn."""
    request = team.ask("lead")
    turn = team.start("lead")
    sent = [turn.send(bot) for bot in bots]
    turn.end("I will report back.")
    return request, *sent


def test_a_lead_waits_with_no_slot_and_is_resumed_once_with_every_outcome(rig, team):
    request, good, bad, dropped = delegate(team, "coder", "script", "puller")
    card = rig.show(request.task)
    assert (card.state, card.waits_for, card.column) == ("waiting", "answers", "In progress")
    assert card.reason.startswith("it waits for ")
    assert all(f"{one.to_bot} ({one.task})" in card.reason for one in (good, bad, dropped))
    assert rig.person(status.status, "lead").bots[0].delegating[0].detail == card.reason
    assert card.waiting_on == ["coder", "puller", "script"]
    assert [(run.outcome, run.receipt) for run in card.runs] == [
        ("delegated", "I will report back.")
    ]
    other = team.ask("lead", "Something else")
    team.start("lead").end()
    assert team.now(other).status == "done"

    team.start("coder").end("The parser works")
    team.start("script").end("No such file", Outcome.FAILED)
    assert not team.start("lead")
    assert "No such file" not in rig.agent("lead")(context.context)
    rig.person(control.cancel, dropped.id)
    turn = team.start("lead")
    assert turn.job.session
    assert "The request" not in turn.prompt
    for text in ("The parser works", "ended as failed]\nNo such file", "Cancelled by operator"):
        assert turn.prompt.count(text) == 1
    turn.end("Two of three")
    card = rig.show(request.task)
    assert (card.messages[0].response, card.column) == ("Two of three", "Done")
    assert card.failed_children == 1
    assert not team.start("lead")


def test_an_answer_that_came_during_the_turn_is_not_missed(team):
    request = team.ask("lead")
    turn = team.start("lead")
    turn.send("coder")
    team.start("coder").end("Quick")
    turn.caller(messages.reply, request.id, "I will report back.")
    turn.end("")
    assert "Quick" in team.start("lead").prompt


def test_what_it_waited_for_or_cancelled_itself_is_not_given_again(team):
    request = team.ask("lead")
    turn = team.start("lead")
    asked, regretted = turn.send("coder"), turn.send("puller")
    team.start("coder").end("Here")
    assert turn.caller.block(waiting.wait, asked.id, 0).response == "Here"
    turn.caller(control.cancel, regretted.id)
    turn.end()
    assert team.outcomes(request) == ["answered"]


def test_outcomes_survive_a_turn_that_fails_or_loses_its_session(team):
    request, _ = delegate(team, "coder")
    team.start("coder").end("First part")
    team.start("lead").end("Killed", Outcome.INTERRUPTED)
    turn = team.start("lead")
    assert "First part" in turn.prompt
    turn.send("coder", "Do the rest")
    turn.end()
    team.start("coder").end("Second part")
    turn = team.start("lead")
    assert ("First part" in turn.prompt, "Second part" in turn.prompt) == (False, True)
    turn.end("Gone", Outcome.SESSION_LOST)
    turn = team.start("lead")
    for text in ("The request", "First part", "Do the rest", "Second part"):
        assert f"\n{text}" in turn.prompt or f'"{text}"' in turn.prompt
    turn.end("All")
    assert team.now(request).response == "All"


@pytest.mark.parametrize(
    ("to", "fields"),
    [
        ("puller", {"reply": False}),
        ("puller", {"at": "7d"}),
        ("operator", {}),
        ("lead", {}),
        ("coder", {"task": "t2"}),
        ("puller", {"task": "t1"}),
        ("puller", {"after": ["t1"]}),
    ],
)
def test_what_it_does_not_wait_for(team, to, fields):
    _, child = delegate(team, "coder")
    turn = team.start("coder")
    assert not turn.send(to, **fields).resumes_sender
    turn.end()
    assert team.outcomes(child) == ["answered"]


def test_a_bot_with_one_slot_can_delegate_to_itself(team):
    request, child = delegate(team, "lead")
    team.start("lead").end("From myself")
    assert "From myself" in team.start("lead").prompt
    assert (child.resumes_sender, team.now(request).status) == (True, "pending")


def test_a_child_may_ask_its_leads_bot_but_not_its_waiting_task(team):
    request, _ = delegate(team, "coder")
    turn = team.start("coder")
    with pytest.raises(Brake, match=r"lead \(message 1\) waits for coder"):
        turn.send("lead", "Which one?", task=request.task, awaited=True)
    asked = turn.send("lead", "Which one?", awaited=True)
    assert team.start("lead").job.message_id == asked.id


def test_two_that_wait_for_each_other_are_parted(team):
    first, second = team.ask("coder"), team.ask("coder")
    one, other = team.start_all("coder")
    one.send("coder", task=second.task)
    other.send("coder", task=first.task)
    one.end()
    other.end()
    turn = team.start("coder")
    assert "which waited for it" in turn.prompt
    while turn:
        turn.end()
        turn = team.start("coder")
    assert team.now(first).status == team.now(second).status == "done"


def test_cancelling_reaches_every_level(rig, team):
    request, child = delegate(team, "coder")
    turn = team.start("coder")
    grandchild = turn.send("puller")
    turn.end()
    rig.person(control.cancel, request.task)
    assert {team.now(one).status for one in (request, child, grandchild)} == {"cancelled"}
    assert not team.start_all("lead", "coder")


def test_a_lead_that_delegates_for_ever_is_stopped(rig):
    team = Team(rig, SETTINGS + "[limits]\nmax_resumes = 3")
    request = team.ask("lead")
    for _ in range(3):
        turn = team.start("lead")
        turn.send("coder")
        turn.end()
        team.start("coder").end()
    turn = team.start("lead")
    with pytest.raises(Brake, match=r"limits\.max_resumes"):
        turn.send("coder")
    turn.end("As far as I got")
    assert team.now(request).response == "As far as I got"


def test_only_the_child_that_is_stuck_is_reported_and_abandoned(rig, team):
    request, child = delegate(team, "puller")
    rig.skip_ahead(8 * 86400)
    assert [item.task for item in rig.person(status.status).stuck] == [child.task]
    assert rig.show(request.task).remedy == "bus inbox --bot puller"
    assert rig.person.block(maintenance.clean).abandoned == 1
    assert "ended as abandoned" in team.start("lead").prompt


def test_a_waiting_lead_is_woken_by_what_it_is_told(rig, team):
    request, child = delegate(team, "coder")
    told = rig.person.block(steering.tell, request.task, "Use Rust")
    turn = team.start("lead")
    assert turn.prompt.count("Use Rust") == 1
    assert f"Not yet answered: your message {child.id}" in turn.prompt
    turn.end()
    assert not team.start("lead")
    team.start("coder").end()
    turn = team.start("lead")
    assert "Use Rust" not in turn.prompt
    turn.end("In Rust")
    assert team.now(told).response == "In Rust"


def test_a_question_and_a_denial_outlast_the_turn_that_delegated(rig, team):
    request = team.ask("lead")
    turn = team.start("lead")
    turn.send("coder")
    turn.caller(questions.question, "Which colour?")
    turn.end(notice="[Denied Bash]", review=True)
    team.start("coder").end("Painted")
    assert not team.start("lead")
    rig.person(questions.decide, request.task, "Teal")
    turn = team.start("lead")
    assert "Teal" in turn.prompt
    assert "Painted" in turn.prompt
    turn.end("Finished")
    assert team.now(request).response == "Finished\n\n[Denied Bash]"
    assert rig.show(request.task).column == "Needs review"


@pytest.mark.parametrize("bot", ["script", "lead"])
@pytest.mark.parametrize(
    ("outcome", "column"), [(Outcome.ANSWERED, "Done"), (Outcome.FAILED, "Needs review")]
)
def test_a_card_stays_out_of_done_over_work_that_it_did_not_wait_for(
    rig, team, bot, outcome, column
):
    request = team.ask(bot)
    turn = team.start(bot)
    turn.send("operator", "For your information")
    turn.send("coder", reply=bot == "script")
    turn.end("Handed on")
    card = rig.show(request.task)
    assert (card.messages[0].response, card.column) == ("Handed on", "In progress")
    team.start("coder").end("Over", outcome)
    assert rig.show(request.task).column == column


def test_a_stage_is_judged_by_its_last_turn(rig):
    team = Team(rig)
    board = Board(rig, "[bots.puller]", bot='agent = "claude"')
    puller, id = rig.agent("puller"), board.add()
    board.advance(id)
    turn = team.start("coder")
    child = turn.send("puller")
    turn.end("No sections yet")
    assert (rig.show(id).stage, rig.show(id).waits_for) == ("refine", "answers")
    puller(messages.reply, child.id, "It should greet")
    team.start("coder").end(REFINEMENT)
    assert "hello.txt" in rig.show(id).scope

    while board.advance(id).stage != "validate":
        if turn := team.start("coder"):
            turn.end()
    turn = team.start("coder")
    child = turn.send("puller", reply=False)
    turn.caller(stage_actions.verdict, "pass")
    turn.end()
    assert rig.show(id).column != "Done"
    assert f"{child.task} is unfinished" in rig.show(id).gate.text


def test_many_large_answers_share_a_bounded_prompt(rig, team):
    team.ask("lead")
    turn = team.start("lead")
    turn.caller(messages.send_many, [Draft("coder", "A part")] * 60)
    turn.end()
    short, *turns = team.start_all("coder")
    results = {one.job.token: one.result("x" * 20_000) for one in turns}
    rig.system(dispatch.cycle, results | {short.job.token: short.result("y" * 900)}, (), ())
    prompt = team.start("lead").prompt
    assert len(prompt) < 1.1 * recap.OUTCOMES_SIZE
    assert "y" * 900 in prompt
    assert (prompt.count("was answered]"), prompt.count("gives it whole")) == (60, 59)


@pytest.mark.parametrize("seed", range(12))
def test_in_any_tree_each_outcome_is_given_once_and_everything_ends(rig, seed):
    chance = Random(seed)
    team = Team(rig, SETTINGS.replace("attempts = 1\nconc", "retry_delay = 0\nconc"))
    sent = [team.ask("lead"), team.ask("coder")]
    live, heard, delegating, woken = [], Counter(), set(), Counter()

    def finish(turn, outcome):
        id = turn.job.message_id
        if outcome is Outcome.ANSWERED:
            owed = [one for one in sent if one.cause == id and one.resumes_sender]
            names = [one.id for one in owed if f"[Your message {one.id} " in turn.prompt]
            if "You are resumed" in turn.prompt:
                assert names, "it was resumed for nothing"
                assert all(not heard[name] for name in names)
            heard.update(name for name in names if not heard[name])
        turn.end(f"Answer {id}", outcome)

    for step in range(1000):
        for turn in team.start_all("lead", "coder", "script"):
            id = turn.job.message_id
            if id in delegating:  # its last turn delegated, so nothing may be pending
                assert "Not yet answered" not in turn.prompt
                delegating.remove(id)
                woken[id] += 1
            live.append(turn)
        if not live:
            break
        turn = chance.choice(live)
        match (
            chance.choice(["send"] * 6 + ["end"] * 4 + ["cancel", "restart"])
            if step < 60
            else "end"
        ):
            case "send":
                other = chance.choice(sent).task
                fields = chance.choice([{}, {}, {}, {"reply": False}, {"task": other}])
                with suppress(Brake, Stale):
                    sent.append(turn.send(chance.choice(["lead", "coder", "script"]), **fields))
            case "cancel" if step > 20:
                with suppress(Refused):
                    rig.person(control.cancel, chance.choice(sent).id)
            case "restart":  # a new daemon is handed the same runs
                adopted = rig.system(dispatch.cycle, {}, (), ()).new
                assert {job.token for job in adopted} == {one.job.token for one in live}
            case "end":
                live.remove(turn)
                others = [Outcome.UNUSABLE, Outcome.INTERRUPTED, Outcome.SESSION_LOST]
                finish(turn, chance.choice([Outcome.ANSWERED] * 8 + others))
                if team.outcomes(turn.job)[-1] == "delegated":
                    delegating.add(turn.job.message_id)

    ended = {one.id: team.now(one) for one in sent}
    assert all(one.status != "pending" for one in ended.values())
    for one in sent:
        if one.resumes_sender and (cause := ended[one.cause]).status == "done":
            assert heard[one.id] == 1
            assert ended[one.id].finished_at <= cause.finished_at
        if ended[one.id].status == "done":
            runs = [run for run in rig.show(one.task).runs if run.message == one.id]
            assert woken[one.id] == sum(run.outcome == "delegated" for run in runs)


@pytest.mark.parametrize(
    ("outcome", "column"), [(Outcome.ANSWERED, "Done"), (Outcome.FAILED, "Needs review")]
)
def test_a_subtask_stays_out_of_done_over_its_own_subtasks_only(rig, team, outcome, column):
    _, *middles = delegate(team, "coder", "coder")
    for turn, to in zip(team.start_all("coder"), ("script", "operator"), strict=True):
        turn.send(to, reply=False)
        turn.end()
    assert [rig.show(one.task).column for one in middles] == ["In progress", "Done"]
    team.start("script").end("Over", outcome)
    assert [rig.show(one.task).column for one in middles] == [column, "Done"]
