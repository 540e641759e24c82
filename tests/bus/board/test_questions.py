import pytest
from hypothesis import given
from hypothesis import strategies as st

from bus.base.states import Outcome
from bus.board import questions
from bus.core import feed
from bus.errors import Forbidden, Invalid, NotFound, Refused, Stale
from bus.queue.runs import Result
from bus.work import control, dispatch, messages

PLAN = "# Paint the shed\n\nAll of it."


@pytest.fixture(autouse=True)
def _bots(rig):
    rig.configure("""
        [bots.alice]
        [bots.coder]
        agent = "claude"
        attempts = 1
    """)


def turn(rig, results=None):
    """A dispatcher's turn, without processes. Gives the run that is live after it, if one is."""
    return next(iter(rig.system(dispatch.cycle, results or {}, (), ["coder"]).new), None)


@pytest.fixture
def job(rig):
    rig.person(messages.send, "coder", "Paint the shed")
    return turn(rig)


@pytest.fixture
def worker(rig, job):
    return rig.agent("coder", run=job.token)


def hear(caller, decision):
    return caller.block(questions.await_decision, decision.id, 0)


def test_a_card_waits_until_each_of_its_questions_is_answered(rig, job, worker):
    colour, coats = worker(questions.question, "Colour?"), worker(questions.question, "Coats?")
    assert [one.id for one in rig.person(questions.decisions)] == [colour.id, coats.id]
    with pytest.raises(Invalid, match="Name one"):
        rig.person(questions.decide, job.task, "Red")
    rig.person(questions.decide, colour.id, "Red")
    card = rig.show(job.task)
    assert (card.state, card.waits_for, card.remedy) == ("waiting", "person", "bus decide 2 ANSWER")
    rig.person(questions.decide, job.task, "Two\n")
    assert rig.show(job.task).state == "running"
    assert hear(worker, coats).answer == "Two"
    assert rig.person(questions.decisions) == []


def test_only_the_first_answer_counts(rig, worker):
    asked = worker(questions.question, "Colour?", ["Red", "Teal"])
    assert rig.person(questions.decide, asked.id, "TEAL").answer == "Teal"
    with pytest.raises(Refused, match="already decided by operator: Teal"):
        rig.person(questions.decide, asked.id, "Red")


def test_asking_again_gives_the_same_question_until_its_answer_is_heard(rig, worker):
    asked = worker(questions.question, "Colour?")
    assert worker(questions.question, "Colour?\n").id == asked.id
    rig.person(questions.decide, asked.id, "Red")
    hear(rig.person, asked)  # someone else's hearing does not count
    assert worker(questions.question, "Colour?").answer == "Red"
    hear(worker, asked)
    assert worker(questions.question, "Colour?").status == "pending"


@pytest.mark.parametrize(
    "ending", [Outcome.ANSWERED, Outcome.FAILED, Outcome.TIMEOUT, Outcome.INTERRUPTED]
)
def test_a_run_that_ends_with_a_question_open_goes_on_with_the_answer(rig, job, worker, ending):
    asked = worker(questions.question, "Colour?")
    assert turn(rig, {job.token: Result(ending, "I am waiting")}) is None
    rig.skip_ahead(30 * 86400)
    rig.system(dispatch.sweep)
    assert turn(rig) is None
    rig.person(questions.decide, asked.id, "Red")
    again = turn(rig)
    assert (again.attempt, again.message_id) == (1, job.message_id)
    assert "operator answered: Red" in rig.prompt(again)
    turn(rig, {again.token: Result(Outcome.ANSWERED, "Painted")})
    assert rig.show(job.task).messages[0].response == "Painted"


def test_an_answer_that_comes_as_the_turn_ends_is_not_lost(rig, job, worker):
    rig.person(questions.decide, worker(questions.question, "Colour?").id, "Red")
    again = turn(rig, {job.token: Result(Outcome.ANSWERED, "I am waiting")})
    assert "operator answered: Red" in rig.prompt(again)


def test_an_answer_that_was_heard_wakes_nobody(rig, job, worker):
    hear(worker, rig.person(questions.decide, worker(questions.question, "Colour?").id, "Red"))
    assert turn(rig, {job.token: Result(Outcome.ANSWERED, "Painted")}) is None
    assert rig.show(job.task).state == "done"


def test_cancelling_the_work_withdraws_its_question(rig, job, worker):
    asked = worker(questions.question, "Colour?")
    rig.person(control.cancel, job.task)
    assert (hear(worker, asked).status, rig.show(job.task).state) == ("cancelled", "cancelled")
    with pytest.raises(Refused, match="withdrawn"):
        rig.person(questions.decide, asked.id, "Red")
    with pytest.raises(Stale):
        worker(questions.question, "Still there?")


def test_a_worker_that_approves_its_own_plan_is_refused_and_logged(rig, worker):
    asked = worker(questions.review, PLAN)
    with pytest.raises(Forbidden, match="Only a person"):
        worker(questions.decide, asked.id, "Approve")
    assert rig.person(questions.decision, asked.id).status == "pending"
    last = rig.person(feed.page, 0).events[-1]
    assert (last.kind, last.actor) == ("refused", "coder")


def test_an_asker_without_a_card_gets_one_that_the_answer_finishes(rig):
    asked = rig.agent("alice")(questions.question, "Lunch?")
    assert (rig.show(asked.task).column, rig.show(asked.task).state) == ("Needs review", "waiting")
    rig.person(questions.decide, asked.task, "Yes")
    assert (rig.show(asked.task).column, rig.show(asked.task).state) == ("Done", "done")


def test_a_token_cannot_read_another_bots_question(rig):
    asked = rig.agent("alice")(questions.question, "Lunch?")
    with pytest.raises(NotFound):
        rig.agent("coder", confined=True)(questions.decision, asked.id)


def test_one_projects_answer_is_not_anothers(rig):
    here, there = (rig.agent("mcp", project=str(rig.folder / name)) for name in ("a", "b"))
    rig.person(questions.decide, here(questions.question, "Deploy?").id, "Yes")
    assert there(questions.question, "Deploy?").status == "pending"
    assert here(questions.question, "Deploy?").answer == "Yes"


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        (["approve"], ("Approve", None)),
        (["Yes!", "Mind the roses"], ("Approve", "Mind the roses")),
        (["request-changes", "Less"], ("Request changes", "Less")),
        (["Approve only the door"], ("Request changes", "Approve only the door")),
        (["skip"], ("Cancel", None)),
    ],
)
def test_answers_to_a_review(rig, worker, typed, meant):
    decided = rig.person(questions.decide, worker(questions.review, PLAN).id, *typed)
    assert (decided.answer, decided.feedback) == meant


@pytest.mark.parametrize(
    ("typed", "why"), [("aprove", "not one of"), ("changes", "Say what"), (" ", "empty")]
)
def test_a_slip_decides_no_review(rig, worker, typed, why):
    asked = worker(questions.review, PLAN)
    with pytest.raises(Invalid, match=why):
        rig.person(questions.decide, asked.id, typed)
    assert rig.person(questions.decision, asked.id).status == "pending"


def test_each_version_of_a_plan_is_kept(rig, job, worker):
    plans = [PLAN, f"---\nstatus: draft\n---\n\n{PLAN}"]
    assert {worker(questions.review, plan).text for plan in plans} == {
        "Review the plan: Paint the shed"
    }
    assert [one.document for one in rig.show(job.task).decisions] == plans


def test_a_blank_question_or_bad_choices_are_refused(worker):
    for text, choices in ((" \n", []), ("Which?", [""]), ("Which?", map(str, range(21)))):
        with pytest.raises(Invalid):
            worker(questions.question, text, list(choices))


def test_a_card_takes_only_so_many_open_questions(worker):
    for number in range(questions.MAX_OPEN):
        worker(questions.question, f"{number}?")
    with pytest.raises(Refused, match="waiting for an answer already"):
        worker(questions.question, "One more?")


words = st.text(st.characters(codec="utf-8"), min_size=1).map(str.strip).filter(bool)


@given(choices=st.lists(words, min_size=1, max_size=3), pick=st.integers(0, 2))
def test_a_choice_reaches_the_asker_as_it_was_offered(rig, choices, pick):
    alice, chosen = rig.agent("alice"), choices[pick % len(choices)]
    asked = rig.person(questions.decide, alice(questions.question, "Which?", choices).id, chosen)
    assert hear(alice, asked).answer == chosen


def test_choices_may_differ_only_in_case(rig, worker):
    asked = worker(questions.question, "Which flag?", ["-r", "-R"])
    assert rig.person(questions.decide, asked.id, "-R").answer == "-R"
