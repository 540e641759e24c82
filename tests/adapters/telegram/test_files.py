import pytest

from adapters.telegram import composing
from bus.core import file_store
from bus.work import messages
from tests.fakes.pictures import png
from tests.fakes.telegram import GROUP


def received(chat, bot="alpha"):
    files = chat.asked(bot).files
    return {file.name: b"".join(file_store.read(chat.rig.agent(bot), file)) for file in files}


def answer(chat, text, files):
    alpha = chat.rig.agent("alpha")
    ids = [file_store.store(alpha, name, [content]).id for name, content in files.items()]
    alpha(messages.reply, chat.asked("alpha").id, text, files=ids)


def shown(post):
    if document := post.fields.get("document"):
        return "document", document["file_name"], post.content
    return ("photo", post.fields["caption"], post.content) if "photo" in post.fields else post.text


@pytest.mark.parametrize(
    ("kind", "fields", "name"),
    [
        ("voice", {}, "voice.ogg"),
        ("audio", {"file_name": "../song.flac"}, "song.flac"),
        ("video", {"width": 1, "height": 1}, "video.mp4"),
        ("video_note", {"length": 1}, "video.mp4"),
    ],
)
def test_sound_and_video_reach_a_bot_that_pulls(chat, telegram, kind, fields, name):
    chat.configure().start()
    telegram.say(to="alpha", **{kind: telegram.upload(b"\0\xff", duration=1, **fields)})
    assert received(chat) == {name: b"\0\xff"}
    assert chat.asked("alpha").body == f"See {name}."


def test_a_reply_brings_the_file_that_it_quotes_to_each_bot(chat, telegram):
    chat.configure().start()
    note = telegram.say(chat=GROUP, voice=telegram.upload(b"hello", duration=1))
    telegram.say("@alpha_bot @beta_bot write this down", replying=note)
    assert received(chat) == received(chat, "beta") == {"voice.ogg": b"hello"}


def test_a_download_that_breaks_off_is_tried_again_or_explained(chat, telegram):
    chat.configure().start()
    telegram.drop("download")
    telegram.say(to="alpha", document=telegram.upload(b"whole", file_name="a.txt"))
    assert received(chat) == {"a.txt": b"whole"}
    telegram.fail("download", 404, "Not Found", times=3)
    [reply] = chat.hears(to="alpha", document=telegram.upload(b"x", file_name="b.txt"))
    assert reply.text == "b.txt could not be fetched (Telegram answered 404). Send it again."
    assert len(chat.inbox("alpha")) == 1


def test_an_answers_files_follow_it_in_order(chat, telegram, monkeypatch):
    monkeypatch.setattr(composing, "MAX_UPLOAD_BYTES", 1000)
    chat.configure().start()
    telegram.say("Report", topic=7)
    files = {"a.png": png(), "b.csv": b"1,2", "strip.png": png(300, 1), "none": b""}
    answer(chat, "Here", files | {"large.zip": b"x" * 1001, "z.svg": b"<svg/>"})
    assert [*map(shown, chat.settle())] == [
        "Here",
        ("photo", "a.png", png()),
        ("document", "b.csv", b"1,2"),
        ("document", "strip.png", png(300, 1)),
        "none is empty.",
        "large.zip is over 50 MB, the most that a bot can send. "
        "Get it here: https://bus.example/?card=t1",
        ("document", "z.svg", b"<svg/>"),
    ]
    assert {post.topic for post in telegram.sent} == {7}
    assert [refusal.status for refusal in telegram.refusals] == [400]  # the strip, as a photo


def test_a_file_that_telegram_refuses_becomes_a_link_and_the_rest_follow(chat, telegram):
    chat.configure().start()
    telegram.say("Report", topic=7)
    telegram.fail("sendDocument", 413, "Request Entity Too Large")
    telegram.fail("sendDocument", 400, "not enough rights to send documents to the chat")
    answer(chat, "", {name: name.encode() for name in "abc"})
    *notes, last = map(shown, chat.settle())
    assert [note.endswith("https://bus.example/?card=t1") for note in notes] == [True, True]
    assert last == ("document", "c", b"c")


def test_no_file_is_posted_twice_after_a_retry_or_a_restart(chat, telegram):
    chat.configure().start()
    telegram.say("Report", topic=7)
    telegram.fail("sendDocument", 502, "Bad Gateway")
    telegram.after["sendDocument"].append(lambda: None)
    telegram.drop("sendDocument")
    telegram.after["sendDocument"].append(lambda: chat.running[0].cancel())
    answer(chat, "", {name: name.encode() for name in "abcd"})
    chat.rig.until(chat.running[0].cancelled)
    chat.stop()
    chat.start()
    assert [*map(shown, chat.settle())] == [
        ("document", "a", b"a"),
        ("document", "b", b"b"),
        "b may not have arrived. Get it here: https://bus.example/?card=t1",
        ("document", "c", b"c"),
        ("document", "d", b"d"),
    ]
