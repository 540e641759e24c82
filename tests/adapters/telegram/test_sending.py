import time

import anyio
import pytest

from adapters.telegram import pacing, sending
from bus.admin import status
from bus.board import cards, threads
from bus.core import deliveries, events
from bus.errors import Invalid
from bus.integrations import quotas
from bus.integrations.chat import notify
from bus.work import leases, messages
from dispatcher.courier import Postponed
from tests.fakes.telegram import FORUM, GROUP
from tests.rig import eventually

OPERATOR = f'operator_chat = "{FORUM}:5"'


@pytest.fixture
def question(chat, telegram):
    chat.configure().start()
    return telegram.say("a question", topic=7)


def shown(posts):
    return [(post.by, post.topic, post.text) for post in posts]


def fail(rig, bot):
    rig.agent(bot)(leases.fail, rig.agent(bot).block(leases.claim).run, "It broke.")


def test_typing_shows_in_the_topic_while_the_bot_works(chat, telegram, question):
    chat.asked("alpha")
    chat.rig.agent("alpha").block(leases.claim)
    [call, *_] = eventually(lambda: telegram.called("sendChatAction"))
    assert (call["bot"], call["message_thread_id"]) == (telegram.accounts["alpha"].id, "7")


def test_markdown_is_styled_and_goes_plain_if_telegram_refuses_it(chat, telegram, question):
    chat.answer("alpha", text := "**Done**: see [this](https://example.com/a) & <b>")
    [styled] = chat.settle()
    assert styled.text == "Done: see this & <b>"
    assert [entity["type"] for entity in styled.fields["entities"]] == ["bold", "text_link"]
    telegram.fail("sendMessage", 400, "can't parse entities")
    telegram.say("again", topic=7)
    chat.answer("alpha", text)
    assert chat.settle()[1].text == "Done: see this & <b>\nhttps://example.com/a"


def test_a_long_answer_arrives_whole_and_in_order_past_a_setback(chat, telegram, question):
    paragraphs = [f"{number} " + "😀 word " * 80 + "end" for number in range(15)]
    telegram.after["sendMessage"].append(lambda: telegram.fail("sendMessage", 502, "Bad Gateway"))
    chat.answer("alpha", "\n\n".join(paragraphs))
    parts = chat.settle()
    assert "\n\n".join(part.text for part in parts) == "\n\n".join(paragraphs)
    assert [part.replying for part in parts] == [question, None, None]
    assert [refusal.status for refusal in telegram.refusals] == [502]


def test_a_very_long_answer_goes_as_a_file(chat, question):
    chat.answer("alpha", text := "é line\r\n" * 10_000)
    preview, file = chat.settle()
    assert (preview.replying, file.topic, file.content) == (question, 7, text.encode())


def test_an_empty_answer_is_said_to_be_empty(chat, question):
    chat.answer("alpha", " ")
    assert [post.text for post in chat.settle()] == ["(The answer is empty.)"]


def test_a_429_is_waited_out_and_holds_up_no_other_chat(chat, telegram, question):
    telegram.fail("sendMessage", 429, "Too Many Requests", retry_after=2)
    chat.answer("alpha", "late")
    eventually(lambda: telegram.refusals)
    telegram.say("another", to="alpha")
    chat.answer("alpha", "prompt")
    assert sorted(post.text for post in chat.settle()) == ["late", "prompt"]
    first, second = (call for call in telegram.called("sendMessage") if call["text"] == "late")
    assert second["at"] - first["at"] >= 2


def test_a_chat_that_is_blocked_holds_up_no_other(chat, telegram, question):
    telegram.fail("sendMessage", 429, "Too Many Requests", retry_after=3600)
    chat.answer("alpha", "late")
    eventually(lambda: telegram.refusals)
    telegram.say("another", to="alpha")
    chat.answer("alpha", "prompt")
    assert [post.text for post in eventually(lambda: telegram.sent)] == ["prompt"]


@pytest.mark.parametrize(
    ("drops", "copies", "progress"), [(1, 2, "done"), (10, sending.MAX_COPIES, "dead")]
)
def test_a_dropped_connection_is_retried_within_bounds_and_marked(
    chat, telegram, question, drops, copies, progress
):
    telegram.drop("sendMessage", drops)
    chat.answer("alpha", "the answer")
    assert len(chat.settle()) == copies
    assert [(one.status, one.maybe_doubled) for one in chat.owed(all=True)] == [(progress, True)]


@pytest.mark.parametrize("code", [400, 403])
def test_a_permanent_refusal_is_a_dead_letter_that_can_be_replayed(chat, telegram, question, code):
    telegram.fail("sendMessage", code, "TOPIC_CLOSED")
    chat.answer("alpha", "the answer")
    assert chat.settle() == []
    report = chat.rig.person(status.status)
    assert (report.healthy, report.deliveries["dead"]) == (False, 1)
    assert "topic_closed" in chat.owed()[0].error.lower()
    chat.rig.person(deliveries.replay)
    assert shown(chat.settle()) == [("alpha", 7, "the answer")]


def test_an_answer_arrives_though_its_question_was_deleted(chat, question):
    chat.asked("alpha")
    question.deleted = True
    chat.answer("alpha", "the answer")
    assert shown(chat.settle()) == [("alpha", 7, "the answer")]


def test_a_group_that_became_a_supergroup_keeps_its_answers_and_its_settings(chat, telegram):
    chat.configure(f'allowed_chats = [{GROUP}]\ntopics = {{ "{GROUP}" = "beta" }}').start()
    telegram.say("before", chat=GROUP)
    chat.asked("beta")
    telegram.migrated[GROUP] = new = -1009000
    chat.answer("beta", "one")
    chat.settle()
    telegram.say("after", chat=new)
    chat.answer("beta", "two")
    assert [(post.chat, post.text) for post in chat.settle()] == [(new, "one"), (new, "two")]


@pytest.mark.parametrize(("topic", "lands_in"), [(9, 9), (1, None), (None, None)])
def test_a_gateways_question_is_answered_in_its_chat(chat, topic, lands_in):
    chat.configure("mirror = false", alpha='agent = "hermes"', beta="").start()
    chat.rig.agent("alpha")(messages.send, "beta", "hi", origin={"chat": FORUM, "topic": topic})
    chat.answer("beta", "hello")
    assert shown(chat.settle()) == [("beta", lands_in, "hello")]


def test_the_gateways_own_bot_speaks_where_the_other_is_not_let_in(chat, telegram):
    chat.configure("mirror = false", alpha='agent = "hermes"', beta="").start()
    telegram.shut_out.add((telegram.accounts["beta"].id, GROUP))
    chat.rig.agent("alpha")(messages.send, "beta", "hi", origin={"chat": GROUP})
    chat.answer("beta", "hello")
    assert shown(chat.settle()) == [("alpha", None, "beta\nhello")]


def test_a_nonsensical_origin_does_not_keep_an_answer_from_being_stored(chat):
    chat.configure()
    origin = {"chat": "somewhere"}
    with pytest.raises(Invalid, match="An origin is a Telegram chat"):
        chat.rig.person(messages.send, "beta", "hi", origin=origin)
    chat.rig.person(messages.send, "beta", "hi", origin={"chat": GROUP, "message": "some"})
    assert (chat.answer("beta", "hello").status, chat.owed()) == ("done", [])


@pytest.mark.parametrize(
    ("rules", "topic"),
    [(OPERATOR, 5), ("", 7), (f'{OPERATOR}\nmirror = "topics"', 7), ("mirror = false", None)],
)
def test_people_can_follow_bots_each_under_its_own_name(chat, telegram, rules, topic):
    chat.configure(rules)
    chat.rig.agent("beta")(messages.send, "alpha", "ping")
    chat.answer("alpha", "pong")
    telegram.fail("sendMessage", 502, "Bad Gateway", times=2)
    assert shown(chat.start().settle()) == [
        ("beta", topic, "beta asks alpha · t1\nping"),
        ("alpha", topic, "alpha answers beta · t1\npong"),
    ] * bool(topic)


def test_a_failure_is_told_where_it_was_asked_and_once_to_the_operator(chat, telegram):
    chat.configure(OPERATOR, alpha="attempts = 1").start()
    for topic in (7, 5):
        telegram.say("@alpha_bot go", topic=topic)
        chat.asked("alpha")
        fail(chat.rig, "alpha")
    told = sorted((post.topic, post.text[:9]) for post in chat.settle())
    assert told == [(5, "t1 failed"), (5, "t2 failed"), (7, "t1 failed")]
    assert all("It broke." in post.text for post in telegram.sent)


def test_alerts_and_work_for_review_are_announced_once_but_no_sessions_turn(chat):
    rig = chat.configure(OPERATOR).start().rig
    for _ in range(2):
        rig.system(events.alert, "budget", "alpha has spent its budget")
        rig.person(threads.thread, "started", "session-1")
        rig.person(threads.thread, "idle", "session-1")
    card = rig.person(cards.add, "Fix the *bug*")
    rig.person(messages.send, "alpha", "go", task=card.id)
    rig.person(messages.send, "alpha", "only a request")
    chat.answer("alpha", "fixed"), chat.answer("alpha", "answered")
    assert [post.text for post in chat.settle()] == [
        "⚠️ alpha has spent its budget",
        f"{card.id} needs review: Fix the *bug* (alpha)",
    ]


def test_what_happened_before_telegram_was_set_up_is_not_announced(chat, rig):
    rig.configure("[bots.alpha]\nattempts = 1\n[bots.beta]")
    rig.agent("beta")(messages.send, "alpha", "old")
    fail(rig, "alpha")
    rig.system(events.alert, "old", "old")
    chat.configure(OPERATOR).start()
    rig.system(events.alert, "new", "new")
    assert [post.text for post in chat.settle()] == ["⚠️ new"]


def test_bulk_traffic_is_cut_short_with_one_note_until_the_next_window(chat):
    rig, most = chat.configure(OPERATOR).rig, notify.TRAFFIC.most
    rig.agent("beta")(messages.send_many, [messages.Draft("alpha", "x")] * (most * 2))
    assert [one.kind for one in chat.owed(limit=1000)] == ["request"] * most + ["notice"]
    rig.skip_ahead(quotas.WINDOW + 1)
    rig.agent("beta")(messages.send, "alpha", "later")
    assert len(chat.owed(limit=1000)) == most + 2


@pytest.mark.anyio
async def test_a_groups_minute_keeps_room_for_people(monkeypatch):
    monkeypatch.setattr(pacing, "CHAT_GAP", 0.01)
    limiter, counts, began = pacing.RateLimiter(), [], time.monotonic()

    async def fill(background):
        counts.append(0)
        while True:
            async with limiter.slot(GROUP, background=background):
                counts[-1] += 1
            await anyio.sleep(0)

    for background in (True, False):
        with pytest.raises(Postponed):
            await fill(background)
    assert counts == [15, 5]
    assert time.monotonic() - began >= 19 * pacing.TOKEN_GAP
