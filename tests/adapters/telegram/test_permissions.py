import pytest

from bus.board import questions
from tests.asking import Run, command
from tests.fakes.telegram import ANN, EVE, FORUM
from tests.rig import eventually


@pytest.fixture
def run(chat):
    """The run of what Ann asked for in private."""
    chat.configure(f'operator_chat = "{FORUM}:5"', alpha='agent = "claude"').start()
    chat.hears("Test it", to="alpha")
    return Run(chat.rig, bot="alpha")


def test_a_request_is_shown_exactly_and_in_private_and_a_button_allows_it(chat, run):
    run.ask(request := command("rm **a** [b](http://c.example)"))
    [post] = chat.settle()
    assert post.chat == ANN
    assert "Run: rm **a** [b](http://c.example)\n" in post.text
    assert r"covers: Bash(rm \*\*a\*\* [b]\(http://c.example\))" in post.text
    chat.telegram.tap(post, "Always allow", user=EVE)
    chat.telegram.tap(post, "Allow once")
    eventually(lambda: list(post.buttons) == ["✓ Allow once (tg-ann)"])
    assert run.ask(request).allowed


@pytest.mark.parametrize("words", ["Stop", "Allow it only after a backup"])
def test_a_reply_in_words_denies_with_those_words(chat, run, words):
    run.ask(request := command("make test"))
    chat.hears(words, to="alpha", replying=chat.settle()[0])
    assert run.ask(request) == (False, f"tg-ann denied that, and said: {words}")


def test_a_long_request_goes_whole_before_its_buttons(chat, run):
    run.ask(command("echo " + "a" * 20_000 + "; rm b"))
    preview, file, last = chat.settle()
    assert "The whole text is in the file" in preview.text
    assert not preview.buttons
    assert file.content.decode() == chat.rig.person(questions.decision, 1).text
    assert list(last.buttons) == ["Allow once", "Allow for this task", "Deny"]
