import pytest

from bus.core import lookup
from bus.work import leases, schedules
from tests.adapters.telegram.test_files import answer, shown
from tests.fakes.telegram import ANN, FORUM


def schedule(chat, lines="", operator=f"{FORUM}:5"):
    report = f'[schedules.report]\ncron = "@daily"\nto = "alpha"\nbody = "Sum up"\n{lines}'
    chat.configure(f'operator_chat = "{operator}"\nprogress_after = 0\n{report}').start()
    chat.rig.skip_ahead(chat.rig.system(schedules.fire, "report"))
    chat.rig.system(schedules.fire, "report")


@pytest.mark.parametrize(("lines", "topic"), [("", 5), (f'chat = "{FORUM}:9"', 9)])
def test_its_answer_and_files_are_posted_once_and_a_reply_goes_on(chat, telegram, lines, topic):
    schedule(chat, lines)
    answer(chat, "All well", {"report.csv": b"1,2"})
    posts = chat.settle()
    assert [*map(shown, posts)] == ["report · alpha\nAll well", ("document", "report.csv", b"1,2")]
    assert ({post.topic for post in posts}, telegram.progress) == ({topic}, [])
    telegram.say("More", replying=posts[0])
    assert chat.asked("alpha").task == "t1"


def test_its_failure_is_posted_once(chat):
    schedule(chat)
    alpha = chat.rig.agent("alpha")
    alpha(leases.fail, alpha.block(leases.claim).run, "No data", retry=False)
    [post] = chat.settle()
    assert post.text.startswith("t1 failed: report (alpha)\nNo data")


def test_it_can_be_kept_out_of_the_chat(chat):
    schedule(chat, "chat = false")
    chat.answer("alpha", "All well")
    assert chat.settle() == []


def test_its_work_stays_shared_though_the_operators_chat_is_private(chat, telegram):
    schedule(chat, operator=ANN)
    chat.hears("/help", to="alpha")
    chat.answer("alpha", "All well")
    assert chat.settle()[-1].text.endswith("All well")
    assert chat.rig.system(lookup.task, "t1").private_to is None
