"""The real daemon and real workers, with Telegram's own pace."""

import json
import signal
import threading

import pytest

from bus.work import messages
from tests.fakes.telegram import FORUM, Dropped
from tests.rig import PATIENCE, eventually


def shell(script):
    return f"command = {json.dumps(['sh', '-c', script])}"


@pytest.fixture(autouse=True)
def _true_pace(telegram):
    telegram.chat_gap = 1.0


def test_a_person_asks_one_bot_which_asks_another_which_asks_the_person(chat, telegram):
    alpha = 'env > "$BUS_HOME/env"; echo "**Beta says** $(bus ask beta < "$BUS_FILES/a.txt")"'
    beta = 'echo "$(cat) in $(bus question "Which colour?" --choice Red --choice Blue)"'
    rig = chat.configure(f'operator_chat = "{FORUM}:5"', alpha=shell(alpha), beta=shell(beta)).rig
    telegram.accounts["beta"].privacy = True
    rig.serve()
    note = telegram.upload(b"Paint it", file_name="a.txt")
    asked = telegram.say(topic=7, caption="See the note", document=note)
    [question] = eventually(lambda: [post for post in telegram.sent if post.buttons])
    telegram.tap(question, "Blue")
    eventually(lambda: len(telegram.sent) == 4)
    assert {(post.by, post.topic, post.text.split("\n")[-1]) for post in chat.settle()} == {
        ("alpha", 5, "Paint it"),
        ("beta", 7, "Tap an answer, or reply with your own."),
        ("beta", 5, "Paint it in Blue"),
        ("alpha", 7, "Beta says Paint it in Blue"),
    }
    assert [post.replying for post in telegram.sent if post.topic == 7] == [asked, asked]
    assert not telegram.refusals

    telegram.fail("sendMessage", 400, f"No such path /bot{telegram.accounts['alpha'].token}/")
    chat.hears("/help@alpha_bot")
    told = [rig.run(report, "--json", status=None).stdout for report in ("status", "doctor")]
    assert "<token>" in rig.log
    assert "privacy mode" in rig.run("doctor", env={"BETA_TOKEN": ""}, status=None).stdout
    assert all("@alpha_bot" in report for report in told)
    rig.kill_daemon(signal.SIGTERM)
    rig.store.close()
    kept = [file.read_bytes() for file in rig.home.path.rglob("*") if file.is_file()]
    assert not any(b"Secret" in text for text in [*kept, *map(str.encode, [rig.log, *told])])


def test_a_kill_at_each_step_loses_nothing_and_repeats_no_work(chat, telegram):
    worker = 'echo ran >> runs; until [ -e go ]; do sleep 0.05; done; cat "$BUS_FILES/a.txt"'
    rig = chat.configure(alpha=f'{shell(worker)}\ncwd = "{chat.rig.folder}"').rig
    account, runs = telegram.accounts["alpha"], rig.folder / "runs"

    def die_at(hooks, method, after_calls=0):
        def kill():
            daemon.kill()
            daemon.wait(PATIENCE)
            raise Dropped

        hooks[method] += [lambda: None] * after_calls + [kill]
        daemon = rig.start("serve")
        assert daemon.wait(PATIENCE) == -signal.SIGKILL

    asked = telegram.say(topic=7, document=telegram.upload(b"the answer", file_name="a.txt"))
    die_at(telegram.after, "getFile")  # fetched, and not stored
    assert (len(account.updates), chat.inbox("alpha")) == (1, [])
    die_at(telegram.before, "getUpdates", after_calls=1)  # stored, and not confirmed
    assert (len(account.updates), len(chat.inbox("alpha"))) == (1, 1)
    rig.serve()
    eventually(lambda: runs.exists() and not account.updates)
    rig.kill_daemon()  # confirmed, and being worked on
    (rig.folder / "go").touch()
    die_at(telegram.before, "sendMessage")  # answered, and not sent
    assert telegram.sent == []
    die_at(telegram.after, "sendMessage")  # sent, and not recorded
    rig.serve()
    copies = [(post.topic, post.replying, post.text) for post in chat.settle()]
    assert copies == [(7, asked, "the answer")] * 2
    assert [(one.status, one.maybe_doubled) for one in chat.owed(all=True)] == [("done", True)]
    assert (runs.read_text(), len(rig.person(messages.history))) == ("ran\n", 1)


def test_a_restart_lets_a_message_that_is_on_its_way_finish(chat, telegram):
    rig = chat.configure(alpha='command = ["cat"]').rig
    daemon = rig.serve()

    def stop_meanwhile():
        daemon.terminate()
        threading.Event().wait(0.5)  # Telegram is slow to answer

    telegram.after["sendMessage"].append(stop_meanwhile)
    telegram.say("hello", topic=7)
    assert daemon.wait(PATIENCE) == 0
    assert (chat.owed(), len(telegram.sent)) == ([], 1)
