import pytest
from hypothesis import given
from hypothesis import strategies as st

from bus import settings
from bus.board import cards, questions, stage_actions
from bus.board.listing import board as board_view
from bus.core import agent_sessions, feed
from bus.errors import ConfigError, Forbidden, Invalid, Refused, Stale
from bus.staged import gates
from bus.store.models import RUN
from bus.work import control, leases, messages
from tests.staged_board import GATES, REFINEMENT, Board


@pytest.fixture
def board(rig):
    return Board(rig)


def test_a_card_stops_at_each_gate_and_each_run_leaves_a_receipt(rig, board):
    id = board.add()
    assert (board.place(id), board.claim()) == (("Backlog", "Accept"), None)
    board.advance(id)
    assert "Say hello." in board.answer(f"I have read it.\n{REFINEMENT}")
    assert board.place(id) == ("Scoped", "Approve")
    assert (rig.show(id).refined, rig.show(id).scope) == (
        "It should greet.",
        "- [ ] Write hello.txt",
    )
    board.advance(id)
    assert (board.place(id), board.claim()) == (("Approved", "Develop"), None)
    board.advance(id)
    assert "- [ ] Write hello.txt" in board.answer("Wrote it.")
    assert (board.place(id), board.claim()) == (("Validation", "Validate"), None)
    board.advance(id)
    assert "It should greet." in board.answer("It greets.", verdict="pass")
    card = rig.show(id)
    assert (card.column, card.state, card.gate) == ("Done", "done", None)
    assert [(run.stage, run.receipt) for run in card.runs[1:]] == [
        ("develop", "Wrote it."),
        ("validate", "It greets."),
    ]


def test_automatic_gates_need_nobody(rig):
    board = Board(rig, auto=GATES)
    id = board.add()
    board.answer(REFINEMENT)
    board.answer()
    board.answer(verdict="pass")
    assert (rig.show(id).column, rig.show(id).decisions) == ("Done", [])


def test_a_double_click_passes_one_gate(rig, board):
    id = board.card_in("Scoped")
    gate = rig.show(id).gate
    rig.person(questions.decide, gate.id, "Approve")
    with pytest.raises(Refused, match="already decided"):
        rig.person(questions.decide, gate.id, "Approve")
    assert board.place(id) == ("Approved", "Develop")


def test_an_agent_is_refused_at_every_gate_and_it_is_logged(rig, board):
    id = board.card_in("Scoped")
    attempts = [
        (stage_actions.advance, id),
        (questions.decide, id, "Approve"),
        (cards.move, "approved", id),
        (cards.move, "done", id),
        (stage_actions.split, id),
    ]
    for attempt in attempts:
        with pytest.raises(Forbidden):
            board.coder(*attempt)
    logged = [event for event in rig.person(feed.page, 0).events if event.kind == "refused"]
    assert [event.actor for event in logged] == ["coder"] * len(attempts)
    assert board.place(id) == ("Scoped", "Approve")


@pytest.mark.parametrize(
    ("column", "stage"), [("Scoped", "refine"), ("Approved", "refine"), ("Validation", "develop")]
)
def test_sending_back_gives_the_feedback_to_the_earlier_stage(board, column, stage):
    id = board.card_in(column)
    with pytest.raises(Invalid, match="Say what should change"):
        board.advance(id, back=True)
    assert board.advance(id, "In French.", back=True).stage == stage
    assert "In French." in board.claim().body


def test_sending_back_from_backlog_does_not_accept(board):
    with pytest.raises(Refused, match="cannot go back"):
        board.advance(board.add(), "No.", back=True)


def test_sending_back_withdraws_the_approval(rig, board):
    id = board.card_in("Approved")
    board.advance(id, "Think again.", back=True)
    board.answer(REFINEMENT)
    rig.person(cards.move, "approved", id)
    assert board.place(id) == ("Approved", "Approve")


def test_feedback_given_with_an_approval_reaches_the_developer(board):
    id = board.card_in("Scoped")
    board.advance(id, "Mind the newline.")
    assert board.claim() is None
    board.advance(id)
    assert "Mind the newline." in board.answer()
    assert board.place(id) == ("Validation", "Validate")


def test_a_stopped_stage_goes_on_with_continue_or_retry(rig, board):
    id = board.card_in("Approved")
    board.advance(id)
    claim = board.claim()
    rig.person(control.cancel, id)
    assert board.place(id) == ("In progress", "Continue")
    with pytest.raises(Stale):
        board.coder(messages.reply, claim.id, "Late.", claim.run)
    board.advance(id)
    board.coder(leases.fail, board.claim().run, "No disk.")
    assert rig.show(id).gate.text == "No disk.\nGo on developing?"
    rig.person(control.retry, id)
    assert rig.show(id).stage == "develop"


def test_a_retry_passes_no_gate_that_the_card_has_since_reached(rig, board):
    id = board.card_in("Validation")
    rig.person(control.retry, id, force=True)
    assert (board.place(id), board.claim()) == (("Validation", "Validate"), None)


def test_a_follow_up_waits_at_the_gate_and_becomes_an_instruction(rig, board):
    id = board.card_in("Approved")
    rig.person(messages.send, "coder", "Use capitals.", task=id)
    assert board.claim() is None
    board.advance(id)
    assert "Use capitals." in board.answer()


def test_marking_a_card_done_ends_what_was_held_at_its_gate(rig, board):
    id = board.card_in("Approved")
    rig.person(messages.send, "coder", "Use capitals.", task=id)
    card = rig.person(cards.move, "done", id)
    assert (card.state, card.messages[-1].status) == ("done", "cancelled")


def test_dragging_past_scoped_approves_nothing(rig, board):
    id = board.card_in("Scoped")
    rig.person(cards.move, "doing", id)
    assert (board.place(id), board.claim()) == (("In progress", "Approve"), None)


def test_reopening_waits_to_develop(rig, board):
    id = board.card_in("Done")
    rig.person(stage_actions.reopen, id)
    assert (board.place(id), board.claim()) == (("Approved", "Develop"), None)
    with pytest.raises(Refused, match="not done"):
        rig.person(stage_actions.reopen, id)


def test_a_note_outlasts_a_gate(rig, board):
    id = board.add()
    rig.person(cards.note, "For Friday", id)
    assert board.advance(id).note == "For Friday"


def test_an_edited_scope_stops_the_work_and_is_asked_about_even_under_automatic_gates(rig):
    board = Board(rig, auto=GATES)
    id = board.add()
    board.answer(REFINEMENT)
    board.claim()
    assert board.coder(stage_actions.edit, id, scope="- [x] Write  hello.txt").stage == "develop"
    board.coder(stage_actions.edit, id, scope="- [ ] Drop the database")
    assert (board.place(id), board.claim()) == (("Scoped", "Approve"), None)


def test_the_button_beside_an_old_scope_approves_nothing(rig, board):
    id = board.card_in("Scoped")
    old = rig.show(id).gate
    rig.person(stage_actions.edit, id, scope="- [ ] Something else")
    with pytest.raises(Refused, match="withdrawn"):
        rig.person(questions.decide, old.id, "Approve")


@pytest.mark.parametrize("name", ["request", "refined"])
def test_the_button_beside_texts_that_an_agent_has_since_edited_approves_nothing(rig, board, name):
    id = board.card_in("Scoped")
    old = rig.show(id).gate
    rig.person(stage_actions.edit, id, **{name: "A person knows their own edit."})
    assert rig.show(id).gate.id == old.id
    board.coder(stage_actions.edit, id, **{name: "Anything will do."})
    with pytest.raises(Refused, match="withdrawn"):
        rig.person(questions.decide, old.id, "Approve")
    assert board.place(id) == ("Scoped", "Approve")


def test_an_agent_cannot_soften_approved_criteria(board):
    with pytest.raises(Forbidden):
        board.coder(stage_actions.edit, board.card_in("Approved"), refined="Anything will do.")


def test_an_agents_rename_of_a_scoped_card_asks_for_approval_anew(rig, board):
    old = rig.show(unapproved := board.card_in("Scoped")).gate
    assert board.coder(cards.rename, "Wave", unapproved).title == "Wave"
    assert rig.show(unapproved).gate.id != old.id


def test_only_a_person_renames_an_approved_card(rig, board):
    id = board.card_in("Approved")
    with pytest.raises(Forbidden, match="only a person"):
        board.coder(cards.rename, "Anything will do", id)
    assert rig.person(cards.rename, "Wave", id).title == "Wave"


def test_a_refinement_without_a_scope_is_asked_for_again(rig):
    board = Board(rig, bot="attempts = 2")
    board.advance(id := board.add())
    board.answer("Looks easy.")
    assert "no `## Scope` section" in board.answer(REFINEMENT)
    assert board.place(id) == ("Scoped", "Approve")


def test_only_the_live_validate_run_gives_a_verdict(rig, board):
    id = board.card_in("Approved")
    board.advance(id)
    board.claim()
    for caller in (board.coder, rig.person):
        with pytest.raises(Forbidden, match="live validate run"):
            caller(stage_actions.verdict, "pass")


def test_without_a_verdict_the_card_waits_for_a_person(rig):
    board = Board(rig, auto=GATES)
    id = board.add()
    for text in (REFINEMENT, "Wrote it.", "All good, it passes!"):
        board.answer(text)
    assert (board.place(id), board.claim()) == (("Validation", "Validate"), None)
    assert "without a verdict" in rig.show(id).gate.text


def test_a_pass_from_a_run_that_then_fails_finishes_nothing(board):
    board.advance(id := board.card_in("Validation"))
    claim = board.claim()
    board.coder(stage_actions.verdict, "pass")
    board.coder(leases.fail, claim.run, "Crashed.")
    assert board.place(id) == ("Validation", "Validate")


def test_failed_validations_return_the_card_a_bounded_number_of_times(rig):
    board = Board(rig, "max_returns = 2", auto=GATES)
    id = board.add()
    board.answer(REFINEMENT)
    for turn in range(3):
        assert ("It says goodbye." in board.answer()) == bool(turn)
        board.answer(verdict="fail", findings="It says goodbye.")
    assert (board.place(id), board.claim()) == (("In progress", "Continue"), None)
    assert rig.show(id).gate.text.startswith("Validation failed: It says goodbye.")


def test_a_failed_split_is_retried_as_a_split(rig, board):
    rig.person(stage_actions.split, id := board.add())
    board.coder(leases.fail, board.claim().run, "Crashed.")
    rig.person(control.retry, id)
    assert "Split this request" in board.claim().body


def test_splitting_makes_children_that_wait_in_backlog(rig, board):
    rig.person(stage_actions.split, id := board.add())
    assert "Split this request" in board.answer("## In C#\nOne.\n```\n## Code\n```\n## In Go\nTwo.")
    children = [rig.show(child) for child in ("t2", "t3")]
    assert [(card.title, card.parent, card.column) for card in children] == [
        ("In C#", id, "Backlog"),
        ("In Go", id, "Backlog"),
    ]
    assert rig.show(id).gate.text.startswith("Split into t2, t3.")
    backlog = rig.person(board_view, "app").columns[0].tasks
    assert [card.id for card in backlog if card.id != id] == ["t2", "t3"]


@pytest.fixture
def developing(rig):
    """A board with automatic gates, and a live develop run."""
    board = Board(rig, auto=GATES)
    board.add()
    board.answer(REFINEMENT)
    board.claim()
    return board


def test_a_refine_run_cannot_propose(rig):
    board = Board(rig, auto=GATES)
    board.add()
    board.claim()
    with pytest.raises(Forbidden):
        board.coder(stage_actions.propose, "Too early")


def test_a_run_may_propose_five_distinct_cards(developing):
    ids = [developing.coder(stage_actions.propose, f"Idea {number}").id for number in range(5)]
    assert developing.coder(stage_actions.propose, " idea  0").id == ids[0]
    with pytest.raises(Refused, match="may propose 5"):
        developing.coder(stage_actions.propose, "One more")


def test_an_agents_new_card_waits_even_at_an_automatic_gate(developing):
    proposed = developing.coder(stage_actions.propose, "An idea")
    sent = developing.coder(messages.send, "coder", "By another road", board="app")
    assert {developing.place(id) for id in (proposed.id, sent.task)} == {("Backlog", "Accept")}


def test_proposals_can_be_turned_off(rig):
    board = Board(rig, "proposals = false")
    board.advance(board.card_in("Approved"))
    board.claim()
    with pytest.raises(Refused, match=r"boards\.app\.proposals"):
        board.coder(stage_actions.propose, "An idea")


def test_a_stage_has_its_own_bot_persona_and_prompt(rig):
    own = 'stages.refine = { bot = "scout", persona = "Be brief.", prompt = "$task: $title, $5" }'
    board = Board(rig, f"{own}\n[bots.scout]")
    board.advance(board.add())
    assert board.claim() is None
    assert rig.agent("scout")(leases.take, 1)[0][0].body == "Be brief.\n\nt1: Greet, $5"


@pytest.mark.parametrize("reset", [False, True])
def test_the_session_is_kept_unless_approval_resets_it(rig, reset):
    board = Board(rig, f"reset_on_approve = {str(reset).lower()}")
    id = board.card_in("Scoped")
    rig.system(lambda tx: tx.update(RUN, 1, session="abc"))
    board.advance(id)
    assert (rig.system(agent_sessions.latest, 1, "coder", None) is None) == reset


def test_a_board_without_a_bot_says_how_to_give_it_one(rig):
    rig.configure('[boards.app]\nworkflow = "staged"')
    id = rig.person(cards.add, "Greet", board="app").id
    with pytest.raises(Refused, match=r"bus config boards\.app\.bot"):
        rig.person(stage_actions.advance, id)
    assert rig.show(id).gate.choices == ["Accept"]


def test_headings_are_found_as_models_write_them():
    answer = (
        "## **Refined:**\r\nWhy.\r\n## Criteria\r\n````\n```\n## Scope\n````\n## SCOPE\n- [ ] a"
    )
    refined = "Why.\n\n### Criteria\n````\n```\n## Scope\n````"
    assert gates.refinement(answer) == (refined, "- [ ] a")


@given(st.lists(st.text("ab [x]", min_size=1).filter(str.strip), min_size=1), st.randoms())
def test_ticks_leave_a_scope_the_same_and_words_do_not(items, random):
    scope = "\n".join(f"- [ ] {item}" for item in items)
    ticked = "\n".join(f"- [{random.choice(' xX')}] {item}" for item in items)
    assert gates.same_scope(scope, ticked)
    assert not gates.same_scope(f"{scope} a[ ]", f"{scope} a[x]")


@pytest.mark.parametrize(
    ("lines", "why"),
    [
        ('gates.backlog_to_refine = "auto"', 'needs workflow = "staged"'),
        ('tasks_dir = "tasks"', "needs the board's path"),
        ('workflow = "staged"\nstages.refine.bot = "codr"', "Did you mean 'coder'"),
        ('workflow = "staged"\nbot = "coder"\nstages.validate.tools = "Read"', "an agent"),
    ],
)
def test_a_board_setting_that_could_not_work_is_refused(lines, why):
    with pytest.raises(ConfigError, match=why):
        settings.parse(f"[bots.coder]\n[boards.app]\n{lines}")
