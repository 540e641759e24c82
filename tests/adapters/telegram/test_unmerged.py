from bus.base.states import MergeState
from bus.work import leases, messages
from tests.adapters.telegram.test_deciding import OPERATOR, tap
from tests.branches import commit, end_merge


def answered(chat):
    """The post of an answer, on a task that has unmerged work."""
    chat.configure(OPERATOR).start()
    chat.telegram.say("@alpha_bot mend it", topic=7)
    commit(chat.rig, chat.asked("alpha").task)
    claim = chat.rig.agent("alpha").block(leases.claim)
    chat.rig.agent("alpha")(messages.reply, claim.id, "Mended", claim.run)
    return next(post for post in chat.settle() if post.topic == 7)


def test_an_answer_offers_its_work_and_hears_how_the_merge_went(chat):
    post = answered(chat)
    assert post.text == "Mended\n\nt1 has 2 files (+10 -3) unmerged on bus/t1."
    button = post.buttons["Merge t1 into main"]
    assert tap(chat, post, button) == "The merge of t1 is queued."
    end_merge(chat.rig, MergeState.WAITING, "waits for your changes to a.txt")
    end_merge(chat.rig, why="is merged into main")
    heard = [post.text for post in chat.settle() if post.topic == 7][1:]
    assert heard == ["t1 waits for your changes to a.txt", "t1 is merged into main"]
    assert "no unmerged work" in tap(chat, post, button)


def test_a_stale_button_merges_nothing(chat):
    post = answered(chat)
    commit(chat.rig, "t1", "b")
    assert "has changed since" in tap(chat, post, post.buttons["Merge t1 into main"])
    assert chat.rig.show("t1").merge is None


def test_done_asks_and_a_discard_takes_a_second_tap(chat):
    post = answered(chat)
    assert "t1: bus/t1: 2 files" in chat.hears("/board@alpha_bot")[0].text
    [asked] = chat.hears("/done", topic=7, replying=post)
    assert list(asked.buttons) == ["Merge", "Keep", "Discard…"]
    tap(chat, asked, asked.buttons["Discard…"])
    warning = chat.settle()[-1]
    assert "2 files (+10 -3)" in warning.text
    assert chat.rig.show("t1").changes.state == "unmerged"
    assert tap(chat, warning, warning.buttons["Discard it"]) == "The work of t1 is discarded."
    assert (chat.rig.show("t1").column, chat.rig.show("t1").changes.state) == ("Done", "discarded")
