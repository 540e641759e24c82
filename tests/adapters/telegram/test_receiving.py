import pytest

from bus.admin import status
from bus.core import file_store, strangers
from bus.errors import StoreError
from bus.integrations.chat import routing
from bus.work import messages
from tests.fakes.telegram import ANN, EVE, FORUM, GROUP, Account
from tests.rig import eventually

SHARING = 'telegram.token_env = "ALPHA_TOKEN"'
WORKER = 'command = ["cat"]'


def addressed(chat):
    chat.settle()
    return [(one.to_bot, one.body) for one in reversed(chat.rig.person(messages.history))]


def files_of(chat, message):
    return {one.name: b"".join(file_store.read(chat.rig.person, one)) for one in message.files}


@pytest.mark.parametrize("place", [{"topic": 7}, {"chat": FORUM}, {"chat": GROUP}])
def test_each_bot_mentioned_gets_it_once_and_answers_as_a_reply(chat, telegram, place):
    chat.configure().start()
    question = telegram.say(text := "@Beta_Bot and @ALPHA_BOT, not @alpha_bot2", **place)
    chat.asked("alpha")
    assert addressed(chat) == [("beta", text), ("alpha", text)]
    chat.answer("alpha", "from alpha"), chat.answer("beta", "from beta")
    assert {(post.by, post.text) for post in chat.settle()} == {
        ("alpha", "from alpha"),
        ("beta", "from beta"),
    }
    assert all(post.replying is question and post.topic == question.topic for post in telegram.sent)


def test_a_topics_owner_takes_what_names_nobody_and_other_talk_is_left_alone(chat):
    chat.configure().start()
    for text, topic in ("hello", 7), ("@beta_bot hi", 7), ("lunch?", 9), ("/other@their_bot", 7):
        chat.hears(text, topic=topic)
    assert addressed(chat) == [("alpha", "hello"), ("beta", "@beta_bot hi")]


def test_a_mention_reaches_a_bot_whose_privacy_mode_hides_it(chat, telegram):
    chat.configure().start()
    telegram.accounts["beta"].privacy = True
    telegram.say("@beta_bot hi", topic=7)
    chat.answer("beta", "hello")
    assert [post.by for post in chat.settle()] == ["beta"]


def test_a_private_chat_is_with_its_own_bot(chat, telegram):
    chat.configure().start()
    telegram.say("is @alpha_bot well?", to="beta")
    chat.answer("beta", "yes")
    assert [(post.by, post.chat) for post in chat.settle()] == [("beta", ANN)]
    assert not chat.inbox("alpha")


@pytest.mark.parametrize("place", [{"topic": 7}, {"chat": GROUP}, {"to": "beta"}])
def test_a_reply_to_an_answer_continues_its_task(chat, telegram, place):
    chat.configure().start()
    telegram.say("@beta_bot one", **place)
    first = chat.answer("beta", "done")
    telegram.say("two", replying=chat.settle()[0], to=place.get("to"))
    assert (chat.asked("beta").task, chat.asked("beta").body) == (first.task, "two")
    assert len(addressed(chat)) == 2


def test_a_reply_that_names_another_bot_gives_it_the_quote_in_a_new_task(chat, telegram):
    chat.configure().start()
    telegram.say("what is 6 * 7?", topic=7)
    first = chat.answer("alpha", "42")
    telegram.say("@beta_bot check it", replying=chat.settle()[0])
    assert chat.asked("beta").body == "@beta_bot check it\n\n[In reply to Bot:]\n42"
    assert chat.asked("beta").task != first.task


def test_bots_that_share_a_token_are_told_apart_by_name_topic_and_reply(chat, telegram):
    chat.configure(f'topics = {{ "{FORUM}:9" = "gamma" }}', alpha="", gamma=SHARING).start()
    telegram.say("@alpha_bot @gamma one")
    chat.answer("gamma", "done")
    [answer] = chat.settle()
    assert answer.text == "gamma\ndone"
    chat.hears("two", replying=answer)
    chat.hears("@alpha_bot three", topic=9)
    chat.hears("@alpha_bot four")
    assert [bot for bot, _ in addressed(chat)] == ["gamma", "gamma", "gamma", "alpha"]
    assert not telegram.refusals  # so one poller serves both


def test_the_old_plugins_maps_work(chat, monkeypatch):
    monkeypatch.setenv("KANBAN_CONTEXT_TOPIC_MAP", f"{FORUM}=alpha, {FORUM}:9=Beta")
    monkeypatch.setenv("KANBAN_CONTEXT_MENTION_MAP", "Gamma=@Helper")
    chat.configure(alpha="", beta="", gamma="# no token").start()
    for text, topic in ("one", 5), ("two", 9), ("@helper three", 9):
        chat.hears(text, topic=topic)
    assert [bot for bot, _ in addressed(chat)] == ["alpha", "beta", "gamma"]
    chat.answer("gamma", "here")
    assert [post.text for post in chat.settle()] == ["gamma\nhere"]


def test_an_album_is_one_message_with_all_its_files(chat, telegram):
    chat.configure(alpha=WORKER).start()
    sizes = [telegram.upload(content, width=1, height=1) for content in (b"small", b"large")]
    document = telegram.upload(b"\0\xff", file_name="data.bin")
    telegram.after["getUpdates"].append(
        lambda: telegram.say(topic=7, document=document, media_group_id="1")
    )
    telegram.say(topic=7, caption="compare", photo=sizes, media_group_id="1")
    assert files_of(chat, chat.asked("alpha")) == {"photo.jpg": b"large", "data.bin": b"\0\xff"}
    assert addressed(chat) == [("alpha", "compare")]


def test_what_cannot_be_handled_gets_one_plain_reply(chat, telegram):
    chat.configure("[limits]\nmax_message_bytes = 30", alpha=WORKER, beta="").start()
    small = telegram.upload(b"x", file_name="a.txt")
    cases = [
        ({"story": {"chat": {"id": 1, "type": "private"}, "id": 1}, "topic": 7}, "story"),
        ({"document": small | {"file_size": 21 * 2**20}, "caption": "@alpha_bot"}, "over 20 MB"),
        ({"document": small | {"file_size": 2**30}, "caption": "@beta_bot"}, "max_file_bytes"),
        ({"text": "@alpha_bot " + "x" * 30}, "limits.max_message_bytes"),
    ]
    for fields, words in cases:
        [reply] = chat.hears(**fields)
        assert words in reply.text
    assert chat.hears(to="alpha", pinned_message=None, new_chat_title="A notice") == []
    assert addressed(chat) == []


def test_an_edit_runs_nothing_again_and_says_so(chat, telegram):
    chat.configure().start()
    question = telegram.say("helo", topic=7)
    chat.asked("alpha")
    telegram.edit(question, "hello")
    [reply] = eventually(chat.settle)
    assert "edit is not passed on" in reply.text
    assert addressed(chat) == [("alpha", "helo")]


def test_a_download_is_tried_again(chat, telegram):
    chat.configure(alpha=WORKER).start()
    telegram.fail("getFile", 502, "Bad Gateway")
    telegram.say(to="alpha", document=telegram.upload(b"x", file_name="a.txt"))
    assert files_of(chat, chat.asked("alpha")) == {"a.txt": b"x"}


def test_strangers_start_nothing_and_the_latest_show_in_status(chat, telegram):
    chat.configure(f"allowed_chats = [{FORUM}]", alpha=WORKER).start()
    for user in range(100, 100 + strangers.MOST):
        telegram.say("/status", user=user)
    telegram.say(to="alpha", user=EVE, document=telegram.upload(b"x"))
    telegram.say("not to a bot", topic=9, user=67)
    assert chat.hears("@alpha_bot hi", chat=GROUP) == []
    turned_away = chat.rig.person(status.status).turned_away
    assert len(turned_away) == strangers.MOST
    assert list(turned_away.items())[-2:] == [
        (str(EVE), "Eve"),
        (str(GROUP), "a chat not in allowed_chats"),
    ]
    assert (addressed(chat), telegram.sent, telegram.called("getFile")) == ([], [], [])


def test_another_bot_starts_nothing_even_if_it_is_listed(chat):
    chat.configure().start()
    assert chat.hears("@alpha_bot /status", topic=7, user=Account(ANN, "other_bot", "")) == []
    assert addressed(chat) == []


@pytest.mark.parametrize(
    "gateway", ['agent = "hermes"', 'telegram = { token_env = "BETA_TOKEN", receive = false }']
)
def test_a_token_that_another_program_polls_is_left_to_it(chat, telegram, gateway):
    chat.configure(alpha="", beta=gateway).start()
    assert chat.hears("@beta_bot hi", topic=7) == []
    beta = telegram.accounts["beta"]
    assert {call["method"] for call in telegram.calls if call["bot"] == beta.id} == {"getMe"}
    assert (addressed(chat), len(beta.updates)) == ([], 1)


def test_a_conflict_shows_in_status_loses_nothing_and_passes(chat, telegram):
    chat.configure(alpha="").start()
    telegram.accounts["alpha"].webhook = "https://elsewhere.example"
    eventually(lambda: "409" in chat.host.health["telegram alpha"][1])
    assert not chat.host.health["telegram alpha"][0]
    telegram.say("hello", topic=7)
    telegram.accounts["alpha"].webhook = ""
    assert chat.asked("alpha").body == "hello"
    eventually(lambda: chat.host.health["telegram alpha"] == (True, "@alpha_bot"))


def test_an_update_is_not_confirmed_while_it_cannot_be_stored(chat, telegram, monkeypatch):
    def full(*_):
        raise StoreError("The disk is full.")

    chat.configure(alpha="").start()
    with monkeypatch.context() as patch:
        patch.setattr(routing, "mark_received", full)
        telegram.say("hello", topic=7)
        eventually(lambda: chat.host.health["telegram alpha"] == (False, "The disk is full."))
        assert (len(telegram.accounts["alpha"].updates), chat.inbox("alpha")) == (1, [])
    chat.asked("alpha")
    assert addressed(chat) == [("alpha", "hello")]


def test_update_ids_may_start_again_lower(chat, telegram):
    chat.configure(alpha="").start()
    chat.hears("one", topic=7)
    eventually(lambda: "offset" not in telegram.called("getUpdates")[-1])
    telegram.accounts["alpha"].next_update = 3
    chat.hears("two", topic=7)
    assert addressed(chat) == [("alpha", "one"), ("alpha", "two")]
