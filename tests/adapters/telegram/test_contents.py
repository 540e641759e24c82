"""What people send arrives whole and in the right name, or they are told that it did not."""

import inspect
import time
from random import Random

import pytest
from telegram import Message

from adapters.telegram import fields, formatting
from bus.board import questions
from bus.work import leases, messages
from tests.adapters.telegram.test_files import answer, received
from tests.adapters.telegram.test_receiving import addressed
from tests.fakes.telegram import FORUM, GROUP, Account

BOB = {"id": 5, "is_bot": False, "first_name": "Bob"}
NEWS = {"id": -1005, "type": "channel", "title": "News"}
FROM_BOB = {"type": "user", "date": 1, "sender_user": BOB}
FROM_NEWS = {"type": "channel", "date": 1, "chat": NEWS, "message_id": 1, "author_signature": "Cy"}
STORY = {"chat": NEWS, "id": 1}
HERE = {"latitude": 1.5, "longitude": -2}
FLAGS = "is_closed is_anonymous allows_multiple_answers allows_revoting members_only"
POLL = {"id": "1", "question": "When?", "type": "regular", "total_voter_count": 2}
POLL |= dict.fromkeys(FLAGS.split(), False)
POLL["options"] = [{"text": "Now", "voter_count": 2, "persistent_id": "a"}]
TASKS = [{"id": 1, "text": "Milk", "completion_date": 5}, {"id": 2, "text": "Eggs"}]
STICKER = {"file_id": "s", "file_unique_id": "s", "width": 1, "height": 1, "type": "regular"}
STICKER |= {"is_animated": False, "is_video": False}


def entity(type, offset, length, **more):
    return {"type": type, "offset": offset, "length": length} | more


def paragraph(text):
    return {"type": "paragraph", "text": text}


def test_every_field_that_the_library_knows_is_decided():
    known = {
        "from" if name == "from_user" else name for name in inspect.signature(Message).parameters
    }
    assert known - {"api_kwargs"} == fields.FIELDS.keys() - ({"rich_message"} - known)


def test_each_kind_of_content_reaches_the_bot_as_text(chat):
    cases = {
        "[Location: 1.5, -2]": {"location": HERE},
        "[Place: Cafe, 1 High St]\n[Location: 1.5, -2]": {
            "location": HERE,
            "venue": {"location": HERE, "title": "Cafe", "address": "1 High St"},
        },
        "[Contact: Bob, +1]": {"contact": {"first_name": "Bob", "phone_number": "+1"}},
        "[Poll: When?]\n- Now (2 voted)": {"poll": POLL},
        "[Checklist: Buy]\n- [x] Milk\n- [ ] Eggs": {"checklist": {"title": "Buy", "tasks": TASKS}},
        "[Sticker: 👍]": {"sticker": STICKER | {"emoji": "👍"}},
        "[Dice: 🎲 4]": {"dice": {"emoji": "🎲", "value": 4}},
        "See\n[Link: https://a.example]": {
            "text": "See",
            "link_preview_options": {"url": "https://a.example"},
            "a_new_detail": {"of": "no weight"},
        },
        "😀 [this](https://a.example) __init__ ~~not~~\n```sh\nls\n```\n> a\n> b": {
            "text": "😀 this init not\nls\na\nb",
            "entities": [
                entity("text_link", 3, 4, url="https://a.example"),
                entity("italic", 8, 4),
                entity("strikethrough", 13, 3),
                entity("pre", 17, 2, language="sh"),
                entity("blockquote", 20, 3),
            ],
        },
    }
    chat.configure().start()
    for sent in cases.values():
        assert chat.hears(to="alpha", **sent) == []
    assert [body for _, body in addressed(chat)] == list(cases)


def test_styles_never_change_the_words_between_them():
    random = Random(1)
    for _ in range(200):
        text = "".join(random.choices("ab😀\n", k=12))
        ends = [len(text[:at].encode("utf-16-le")) // 2 for at in range(13)]
        spans = [sorted(random.sample(ends, 2)) for _ in range(3)]
        styles = [entity(random.choice(["bold", "code"]), a, b - a) for a, b in spans]
        assert formatting.with_entities(text, styles).replace("*", "").replace("`", "") == text


def test_a_rich_message_arrives_as_markdown_with_its_files(chat, telegram):
    chat.configure().start()
    mention = {"type": "mention", "text": "@beta_bot", "username": "beta_bot"}
    link = {"type": "url", "text": {"type": "bold", "text": "it"}, "url": "https://a.example"}
    items = [{"label": "1.", "blocks": [paragraph("one")], "has_checkbox": True}]
    blocks = [
        paragraph([mention, " read ", link]),
        {"type": "list", "items": items},
        {"type": "table", "cells": [[{"text": "a|b"}, {}], [{"text": "1"}, {"text": "2"}]]},
        {"type": "pre", "text": "ls", "language": "sh"},
        {"type": "photo", "photo": [telegram.upload(b"p")], "caption": {"text": "Look"}},
        {"type": "not_invented_yet", "blocks": [paragraph("kept")]},
    ]
    telegram.say(rich_message={"blocks": blocks})
    assert chat.asked("beta").body.split("\n\n") == [
        "@beta_bot read [**it**](https://a.example)",
        "1. [ ] one",
        "| a\\|b |  |\n|---|---|\n| 1 | 2 |",
        "```sh\nls\n```",
        "Look",
        "kept",
    ]
    assert received(chat, "beta") == {"photo.jpg": b"p"}


def test_what_no_bot_can_read_is_named_to_the_person(chat):
    chat.configure().start()
    for sent in (
        {"story": STORY},
        {"hologram": {}},
        {"rich_message": {"blocks": 1}},
        {"sticker": STICKER},
    ):
        [reply] = chat.hears(to="alpha", **sent)
        assert f"did not arrive: {next(iter(sent)).replace('_', ' ')}." in reply.text
    assert chat.hears(topic=9, story=STORY) == addressed(chat) == []
    [reply] = chat.hears(to="alpha", caption="Look", hologram={"id": 1})
    assert reply.text == "This did not arrive: hologram. The rest was passed on."
    assert addressed(chat) == [("alpha", "Look\n\n[This did not arrive: hologram.]")]


def test_notices_are_met_with_silence(chat):
    chat.configure().start()
    chat.hears(topic=7, new_chat_members=[BOB], new_chat_participant=BOB)
    chat.hears(topic=7, forum_topic_closed={})
    chat.hears("@alpha_bot hi", sender_chat=NEWS, is_automatic_forward=True)
    assert chat.settle() == addressed(chat) == []


def test_an_anonymous_admin_starts_nothing_and_is_told_why(chat):
    chat.configure(f"allowed_chats = [{FORUM}]").start()
    group = {"id": FORUM, "type": "supergroup", "title": "Team"}
    [reply] = chat.hears("@alpha_bot hi", sender_chat=group)
    assert "your own name" in reply.text
    assert chat.hears("lunch?", sender_chat=group) == []
    assert chat.hears("@alpha_bot hi", chat=GROUP, sender_chat=NEWS) == addressed(chat) == []


def test_a_forward_is_its_authors_and_neither_commands_nor_mentions(chat, telegram):
    chat.configure()
    telegram.say("@beta_bot sum up")
    telegram.say("/cancel", forward_origin=FROM_BOB)
    telegram.say("ask @alpha_bot", forward_origin=FROM_NEWS)
    telegram.say("/help", topic=7, forward_origin=FROM_BOB)
    assert chat.start().settle() == []
    assert dict(addressed(chat)) == {
        "beta": "@beta_bot sum up\n\n[Forwarded from Bob:]\n/cancel"
        "\n\n[Forwarded from News (Cy):]\nask @alpha_bot",
        "alpha": "[Forwarded from Bob:]\n/help",
    }


def test_a_quote_from_another_chat_comes_with_its_author_and_its_file(chat, telegram):
    chat.configure().start()
    external = {"origin": FROM_BOB, "document": telegram.upload(b"x", file_name="a.log")}
    telegram.say("Why?", topic=7, external_reply=external, quote={"text": "it fell", "position": 0})
    assert received(chat) == {"a.log": b"x"}
    body = "Why?\n\n[In reply to Bob:]\n[Attached: a.log]\n\n[Quoting Bob:]\nit fell"
    assert chat.asked("alpha").body == body


def test_a_reply_to_a_checklists_task_names_it(chat, telegram):
    chat.configure().start()
    checklist = telegram.say(checklist={"title": "Buy", "tasks": TASKS})
    telegram.say("@alpha_bot do it", replying=checklist, reply_to_checklist_task_id=2)
    assert chat.asked("alpha").body.endswith("[Quoting Ann:]\nEggs")


def test_a_reply_brings_a_file_whoever_posted_it(chat, telegram):
    chat.configure().start()
    log = telegram.upload(b"boom", file_name="crash.log")
    telegram.say("@alpha_bot why?", replying=telegram.say(user=Account(9, "ci", ""), document=log))
    assert received(chat) == {"crash.log": b"boom"}
    answer(chat, "", {"fix.diff": b"+"})
    telegram.say("Shorter", replying=chat.settle()[0], quote={"text": "+", "position": 0})
    assert (chat.asked("alpha").task, received(chat)) == ("t1", {"fix.diff": b"+"})
    assert chat.asked("alpha").body.endswith("[Quoting Bot:]\n+")


def test_a_reply_goes_on_without_a_quoted_file_that_is_too_large(chat, telegram):
    chat.configure().start()
    large = telegram.say(document=telegram.upload(b"", file_name="a.iso", file_size=21 * 2**20))
    [reply] = chat.hears("@alpha_bot why?", replying=large)
    assert "a.iso is over 20 MB" in reply.text
    assert "a.iso is over 20 MB" in chat.asked("alpha").body


def test_a_sticker_answers_no_question(chat, telegram):
    chat.configure().start()
    telegram.say("Go", topic=7)
    chat.asked("alpha")
    run = chat.rig.agent("alpha").block(leases.claim).run
    asked = chat.rig.agent("alpha", run=run)(questions.question, "Delete it?")
    [reply] = chat.hears(replying=chat.settle()[0], sticker=STICKER | {"emoji": "👍"})
    assert "only be text" in reply.text
    assert chat.rig.person(questions.decision, asked.id).status == "pending"


@pytest.mark.parametrize("place", [{"topic": 7}, {"chat": GROUP}, {"to": "alpha"}])
def test_a_reaction_is_met_with_silence_and_an_edit_is_not(chat, telegram, place):
    chat.configure().start()
    asked = telegram.say("@alpha_bot helo", **place)
    telegram.react(asked)
    assert chat.settle() == []
    telegram.edit(asked, "@alpha_bot hello")
    telegram.react(asked)
    assert len(chat.settle()) == len(chat.rig.person(messages.history)) == 1


def test_a_moving_location_and_a_reaction_to_a_forgotten_message_are_no_edits(chat, telegram):
    chat.configure().start()
    live = telegram.say(topic=7, location=HERE | {"live_period": 60})
    telegram.edit(live, location=HERE | {"live_period": 60, "latitude": 3})
    old = telegram.say("lunch?", topic=9)
    old.topic, old.date = 7, int(time.time()) - 3 * 86400
    telegram.react(old)
    assert chat.settle() == []
