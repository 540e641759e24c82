import pytest

from bus.board import cards, questions
from bus.integrations.chat import notify
from bus.work import leases, messages
from tests.fakes.telegram import ANN, EVE, FORUM
from tests.rig import eventually

OPERATOR = f'operator_chat = "{FORUM}:5"'
STAGED = f'{OPERATOR}\n[boards.app]\nworkflow = "staged"\nbot = "alpha"'


def tap(chat, post, button, **options):
    """What the person is told."""
    before = len(chat.telegram.toasts)
    chat.telegram.tap(post, button, **options)
    return eventually(lambda: chat.telegram.toasts[before:])[0]


def decided(chat, id=1):
    decision = chat.rig.person(questions.decision, id)
    return decision.answer, decision.feedback


def test_only_the_first_tap_of_a_listed_person_counts(chat):
    chat.configure(OPERATOR).start()
    chat.rig.agent("beta")(questions.question, "Which colour?", ["Red", "Blue " * 30])
    [post] = chat.settle()
    red, blue = post.buttons.values()
    assert (post.by, post.topic) == ("beta", 5)
    assert "not on this bus's list" in tap(chat, post, blue, user=EVE)
    assert "no longer exists" in tap(chat, post, "decide 1 12345 0")
    assert "not one of" in tap(chat, post, "something else")
    assert tap(chat, post, red) == "Decided: Red"
    assert "already decided by tg-ann: Red" in tap(chat, post, blue)
    chat.settle()
    assert (decided(chat), list(post.buttons)) == (("Red", None), ["✓ Red (tg-ann)"])


def test_a_reply_is_the_answer_and_a_second_is_told_so(chat):
    chat.configure(OPERATOR).start()
    chat.rig.agent("beta")(questions.question, "What is it called?")
    [post] = chat.settle()
    [told] = chat.hears("Crossbus, says @alpha_bot", replying=post)
    assert (told.text, decided(chat)[0]) == ("Decided.", "Crossbus, says @alpha_bot")
    assert "already decided" in chat.hears("No", replying=post)[0].text
    assert chat.rig.person(messages.history) == []


def test_a_question_decided_before_it_could_be_sent_is_not_sent(chat):
    chat.configure(OPERATOR)
    chat.rig.agent("beta")(questions.question, "Now?", ["Yes"])
    chat.rig.person(questions.decide, 1, "Yes")
    assert chat.start().settle() == []


def test_a_send_only_bots_question_goes_through_one_that_receives(chat):
    chat.configure(OPERATOR, beta='agent = "hermes"', alpha="").start()
    chat.rig.agent("beta")(questions.question, "Now?", ["Yes"])
    [post] = chat.settle()
    assert (post.by, post.text.split(" · ")[0]) == ("alpha", "beta asks")
    assert tap(chat, post, "Yes") == "Decided: Yes"


def test_with_no_bot_that_receives_a_question_shows_the_command(chat):
    chat.configure(OPERATOR, beta="telegram.receive = false").start()
    chat.rig.agent("beta")(questions.question, "Now?", ["Yes", "No"])
    [post] = chat.settle()
    assert post.text.endswith("To answer (Yes, No): bus decide 1 ANSWER")
    assert not post.buttons


def test_a_delegates_question_reaches_a_private_chat_through_that_chats_bot(chat, telegram):
    rig = chat.configure("mirror = false").start().rig
    telegram.say("go", to="alpha")
    chat.asked("alpha")
    rig.agent("alpha").block(leases.claim)
    rig.agent("alpha")(messages.send, "beta", "help")
    rig.agent("beta").block(leases.claim)
    rig.agent("beta")(questions.question, "May I?", ["Yes"])
    assert [(post.by, post.chat) for post in chat.settle()] == [("alpha", ANN)]
    assert not telegram.refusals


@pytest.mark.parametrize("length", [10, 20_000])
def test_a_plan_is_shown_whole_and_takes_changes_by_reply(chat, length):
    chat.configure(OPERATOR).start()
    chat.rig.agent("beta")(questions.review, plan := "# Plan\n" + "x" * length)
    *others, post = chat.settle()
    assert "x" * length in post.text or others[-1].content == plan.encode()
    assert list(post.buttons) == list(questions.REVIEW_CHOICES)
    assert "Reply to the message" in tap(chat, post, "Request changes")
    chat.hears("Add tests first", replying=post)
    assert decided(chat) == ("Request changes", "Add tests first")


def test_gates_are_passed_by_button_and_sent_back_by_reply(chat):
    rig = chat.configure(STAGED).start().rig
    card = rig.person(cards.add, "Dark mode", board="app", body="Make it dark")
    [accept] = chat.settle()
    button = accept.buttons["Accept"]
    assert "Make it dark" in accept.text
    assert tap(chat, accept, button) == "Decided: Accept"
    chat.answer("alpha", "## Refined\nToo bright\n## Scope\n- [ ] A switch")
    approve = chat.settle()[-1]
    stale = approve.buttons["Approve"]
    assert "A switch" in approve.text
    assert "already decided" in tap(chat, accept, button)
    assert "not one of the choices" in chat.hears("ok", replying=approve)[0].text
    chat.hears("Follow the system's setting", replying=approve)
    assert "Follow the system's setting" in chat.answer("alpha", "## Scope\n- [ ] Follow").body
    assert "already decided" in tap(chat, approve, stale)
    assert rig.show(card.id).column == "Scoped"
    tap(chat, chat.settle()[-1], "Approve")
    assert list(chat.settle()[-1].buttons) == ["Develop", "Send back"]


def test_many_new_cards_do_not_flood_the_chat_and_can_be_called_up(chat):
    rig, most = chat.configure(STAGED).start().rig, notify.NEW_CARDS.most
    for number in range(50):
        rig.person(cards.add, f"Card {number}", board="app")
    assert sorted(bool(post.buttons) for post in chat.settle()) == [False] + [True] * most
    assert len(chat.hears("/decisions@beta_bot", topic=9)) == 6
    [post] = chat.hears("/decisions t20", topic=9)
    assert tap(chat, post, "Accept") == "Decided: Accept"
    chat.answer("alpha", "## Scope\n- [ ] All")
    assert "Approve" in chat.settle()[-1].buttons  # a card that is under way is never held back
