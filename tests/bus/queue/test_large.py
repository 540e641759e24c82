"""What keeps long messages and many waiters cheap."""

import select
from contextlib import closing

from bus.base.states import answer_topic
from bus.work import messages


def test_an_answer_wakes_its_own_waiter_and_not_the_others(rig):
    rig.configure("[bots.bob]")
    first, second, unanswered = (rig.person(messages.send, "bob", text) for text in "abc")
    listen = rig.store.backend.listen
    with closing(listen(answer_topic(first.id))) as own:
        rig.person(messages.reply, first.id, "done")
        assert select.select([own], [], [], 60)[0]
        with closing(listen(answer_topic(unanswered.id))) as other:
            with closing(listen(answer_topic(second.id))) as own:
                rig.person(messages.reply, second.id, "done")
                assert select.select([own], [], [], 60)[0]
            assert not select.select([other], [], [], 0)[0]


def test_history_gives_excerpts_only_when_asked(rig):
    rig.configure("[bots.bob]")
    rig.person(messages.reply, rig.person(messages.send, "bob", "é" * 5000).id, "a" * 5000)
    for bot in (None, "bob"):
        (whole,), (cut,) = (rig.person(messages.history, bot, 5, flag) for flag in (False, True))
        assert (whole.body, whole.response) == ("é" * 5000, "a" * 5000)
        assert (cut.body, cut.response, cut.error) == ("é" * 2000, "a" * 2000, None)
