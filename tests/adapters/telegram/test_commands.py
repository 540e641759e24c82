import pytest

from bus.work import messages
from tests.fakes.telegram import ANN, FORUM, GROUP


@pytest.mark.parametrize(
    "typed", ["/status", "/kanban_status", "/kanban-status", "/Status@BETA_bot alpha"]
)
@pytest.mark.parametrize("place", [FORUM, GROUP])
def test_status_is_answered_once_however_it_is_spelt(chat, typed, place):
    [reply] = chat.configure().start().hears(typed, chat=place)
    assert reply.text.startswith("Crossbus")
    assert reply.by == "beta" or "@" not in typed


def test_board_lists_the_cards(chat):
    chat.configure().start().hears("fix <b>this</b>", topic=7)
    assert "Backlog (1)\n  t1 fix <b>this</b> (alpha, queued)" in chat.hears("/board")[0].text


def test_help_gives_handles_commands_and_ids(chat, telegram):
    [reply] = chat.configure().start().hears("/help", topic=9)
    for words in "@alpha_bot", "/cancel", f"This chat is {FORUM}:9, and you are {ANN}.":
        assert words in reply.text
    assert {"status", "board", "cancel", "retry", "help"} <= {*telegram.accounts["alpha"].menu}


def test_cancel_and_retry_mean_what_was_last_asked_here(chat):
    chat.configure().start().hears("one", topic=7)
    chat.hears("@beta_bot two", topic=9)
    [cancelled] = chat.hears("/cancel", topic=7)
    assert cancelled.text.startswith("t1 was cancelled")
    assert "Name a task" in chat.hears("/cancel", topic=7)[0].text
    assert chat.hears("/retry", topic=7)[0].text == "t1 is queued again for alpha."
    chat.answer("alpha", "done")
    assert (chat.settle()[-1].replying.text, len(chat.inbox("beta"))) == ("one", 1)


def test_a_task_can_be_named_and_a_slip_is_explained(chat):
    chat.configure().start().rig.person(messages.send, "alpha", "from a terminal")
    assert chat.hears("/cancel t1")[0].text == "t1 was cancelled."
    assert "no task" in chat.hears("/retry t99")[0].text


def test_a_command_in_reply_to_an_answer_means_that_task(chat):
    chat.configure().start().hears("one", topic=7)
    [cancelled] = chat.hears("/cancel t1", topic=7)
    [reply] = chat.hears("/retry@beta_bot", replying=cancelled)
    assert (reply.by, reply.text) == ("beta", "t1 is queued again for alpha.")


def test_a_slash_that_is_no_command_goes_to_the_bot(chat):
    chat.configure().start().hears("/etc/hosts is wrong", topic=7)
    assert chat.asked("alpha").body == "/etc/hosts is wrong"
