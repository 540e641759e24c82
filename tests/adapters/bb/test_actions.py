import pytest
from starlette.responses import PlainTextResponse

from bus.board import cards
from bus.board.compose import respond, start_work
from bus.core import deliveries
from bus.errors import Forbidden, NeedsConfirmation
from tests.fakes.bb import MANAGED, PERSONAL, PROJECT, refusal


@pytest.fixture
def idle(link, bb):
    bb.add("thr_a", status="idle", output="Ready.")
    link.start("[bots.helper]")


def owed(rig):
    return rig.person(deliveries.deliveries)


def names(bb):
    return [name for name, _, _ in bb.acts]


def test_done_archives_and_dragging_out_unarchives(idle, link, bb, rig):
    asked = rig.person(cards.move, "done", "thr_a")
    assert (asked.column, asked.moving_to) == ("Needs review", "Done")
    link.card("thr_a", column="Done", moving_to=None, state="done")
    assert bb.is_archived("thr_a")

    rig.person(cards.move, "doing", "thr_a")
    link.card("thr_a", column="In progress", moving_to=None)
    link.catch_up()
    assert rig.show("thr_a").column == "In progress"
    assert names(bb) == ["archive", "unarchive"]


def test_a_refused_move_stays_and_says_why(idle, link, bb, rig):
    bb.overrides["archive"] = refusal(502, "host_unavailable", "The laptop is asleep")
    rig.person(cards.move, "done", "thr_a")
    card = link.card("thr_a", moving_to=None)
    assert card.column == "Needs review"
    assert card.trouble == "It was not archived: bb says: The laptop is asleep"
    assert owed(rig) == []

    bb.overrides = {"unarchive": refusal(500, "internal", "Oops")}
    rig.person(cards.move, "done", "thr_a")
    link.card("thr_a", column="Done", trouble=None)
    rig.person(cards.move, "todo", "thr_a")
    card = link.card("thr_a", moving_to=None)
    assert (card.column, card.trouble) == ("Done", "It was not unarchived: bb says: Oops")


def test_a_move_while_bb_is_down_stays(idle, link, bb, rig):
    bb.stop()
    rig.person(cards.move, "done", "thr_a")
    card = link.card("thr_a", moving_to=None)
    assert card.column == "Needs review"
    assert "cannot be reached" in card.trouble


def test_with_archive_on_done_off_bb_is_left_alone(link, bb, rig):
    bb.add("thr_a", **MANAGED)
    link.start("[board]\narchive_on_done = false")
    assert rig.person(cards.move, "done", "thr_a").column == "Done"
    assert (owed(rig), bb.acts) == ([], [])


def test_an_agent_cannot_archive(idle, bb, rig):
    agent = rig.agent("bb", thread="thr_a")
    assert agent(cards.move, "done", confirm=True).column == "Needs review"
    with pytest.raises(Forbidden):
        agent(respond, "thr_a", "Talking to myself")
    assert (owed(rig), bb.acts) == ([], [])


@pytest.mark.parametrize(
    "holder",
    [
        {"parentThreadId": "thr_kid", **MANAGED},
        {"sourceThreadId": "thr_kid", "visibility": "hidden", **MANAGED},
        {"lifecycleOwnerThreadId": "thr_kid", "projectId": PERSONAL, **MANAGED},
        {"lifecycleOwnerThreadId": "thr_a", "status": "idle"},
        {"parentThreadId": "thr_a", "status": "active"},
        {"parentThreadId": "thr_a", "environmentProviderId": "personal-workspace"},
        {"parentThreadId": "thr_a", "environmentProviderId": "something-new"},
        {"parentThreadId": "thr_a", "environmentPath": "/on/another/machine"},
        {"parentThreadId": "thr_a", "environmentProviderId": None},
    ],
    ids=[
        "grandchild",
        "hidden fork",
        "tied, in another project",
        "tied",
        "running",
        "personal workspace",
        "unknown provider",
        "sandbox",
        "older bb",
    ],
)
def test_archiving_asks_first_unless_nothing_is_lost(idle, link, bb, rig, holder):
    bb.add("thr_kid", parentThreadId="thr_a")
    bb.add("thr_holder", title="Half-made", **holder)
    link.catch_up()
    with pytest.raises(NeedsConfirmation, match="1 thread: 'Half-made'"):
        rig.person(cards.move, "done", "thr_a")
    assert (owed(rig), bb.acts) == ([], [])

    rig.person(cards.move, "done", "thr_a", confirm=True)
    link.card("thr_a", column="Done")
    link.card("thr_kid", column="Done")
    assert bb.is_archived("thr_holder")


def test_worktrees_that_bb_would_keep_need_no_confirmation(idle, link, bb, rig):
    own = {"environmentWorkspaceDisplayKind": "unmanaged-worktree"}
    bb.add("thr_own", parentThreadId="thr_a", **own)
    bb.add("thr_older", parentThreadId="thr_a", environmentProviderId=None, **own)
    bb.add("thr_fork", sourceThreadId="thr_a", **MANAGED)
    link.catch_up()
    rig.person(cards.move, "done", "thr_a")
    link.card("thr_a", column="Done")


@pytest.mark.parametrize("confirm", [False, True])
def test_a_worktree_that_the_mirror_has_missed_stops_the_archiving(idle, link, bb, rig, confirm):
    bb.silent = True
    bb.add("thr_kid", parentThreadId="thr_a", title="Unseen", **MANAGED)
    rig.person(cards.move, "done", "thr_a", confirm=confirm)
    card = link.card("thr_a", moving_to=None)
    assert (card.column, bb.acts) == ("Needs review", [])
    assert "'Unseen'" in card.trouble

    with pytest.raises(NeedsConfirmation):
        rig.person(cards.move, "done", "thr_a")
    rig.person(cards.move, "done", "thr_a", confirm=True)
    link.card("thr_a", column="Done", trouble=None)


def test_a_change_of_mind_takes_back_the_archiving(idle, link, bb, rig):
    link.stop()
    rig.person(cards.move, "done", "thr_a")
    card = rig.person(cards.move, "todo", "thr_a")
    assert (card.column, card.moving_to, owed(rig)) == ("Backlog", None, [])


def test_the_card_of_a_deleted_thread_can_still_be_finished(idle, link, bb, rig):
    bb.delete("thr_a")
    link.card("thr_a", removed=True)
    rig.person(cards.move, "done", "thr_a")
    link.card("thr_a", column="Done", removed=False)


def test_rename(idle, link, bb, rig):
    rig.person(cards.rename, "A better name", "thr_a")
    link.card("thr_a", title="A better name")
    assert bb.threads["thr_a"]["title"] == "A better name"
    bb.overrides["rename"] = refusal(400, "invalid_request", "Bad title")
    rig.person(cards.rename, "A worse one", "thr_a")
    link.card("thr_a", title="A better name", trouble="It was not renamed: bb says: Bad title")


def test_replies_outlast_an_outage_and_arrive_once_in_order(idle, link, bb, rig):
    bb.stop()
    rig.person(respond, "thr_a", "First\n<b>line</b>")
    rig.person(respond, "thr_a", "Second")
    assert "Sending the reply failed" in rig.until(lambda: rig.show("thr_a").trouble)
    bb.start()
    rig.until(lambda: not owed(rig))
    assert [body["input"][0]["text"] for _, _, body in bb.acts] == ["First\n<b>line</b>", "Second"]
    link.card("thr_a", column="In progress", trouble=None)


@pytest.mark.parametrize(
    ("answer", "in_doubt"),
    [(refusal(409, "thread_not_writable"), False), (PlainTextResponse("Timed out", 504), True)],
)
def test_a_reply_that_cannot_be_repeated_is_kept_as_a_dead_letter(idle, bb, rig, answer, in_doubt):
    bb.overrides["send"] = answer
    rig.person(respond, "thr_a", "Precious words")
    (letter,) = rig.until(lambda: [one for one in owed(rig) if one.status == "dead"])
    assert (letter.payload["text"], letter.maybe_doubled) == ("Precious words", in_doubt)
    bb.overrides.clear()
    rig.person(deliveries.replay)
    rig.until(lambda: not owed(rig))
    assert names(bb) == ["send"]


def test_a_reply_that_was_cut_off_is_not_sent_again_unasked(idle, link, bb, rig):
    link.stop()
    rig.person(respond, "thr_a", "Delete the cache")
    rig.system(deliveries.mark_sending, owed(rig)[0].id)
    link.start()
    rig.until(lambda: owed(rig)[0].status == "dead")
    assert bb.acts == []
    rig.person(deliveries.replay)
    rig.until(lambda: not owed(rig))
    assert names(bb) == ["send"]


def test_new_in_a_bb_project_starts_a_thread_on_one_card(idle, link, bb, rig):
    card = rig.person(start_work, "Add search", "By title first.", "app", "todo")
    rig.person(respond, card.id, "And by body.")
    started = link.card(card.id, column="In progress", state="running")
    rig.until(lambda: not owed(rig))
    (_, _, created), (_, thread, _) = bb.acts
    assert (created["projectId"], created["title"]) == (PROJECT, "Add search")
    assert created["input"] == [{"type": "text", "text": "By title first."}]
    assert rig.show(thread).id == started.id


def test_new_with_a_bot_or_outside_bb_is_a_card(idle, bb, rig):
    assert rig.person(start_work, "For a bot", board="app", bot="helper").assignee == "helper"
    assert rig.person(start_work, "Elsewhere").source is None
    assert (owed(rig), bb.acts) == ([], [])


def test_a_thread_that_cannot_be_started_leaves_the_words_on_its_card(idle, link, bb, rig):
    del bb.projects[PROJECT]
    card = rig.person(start_work, "Add search", "By title first.", "app")
    card = link.card(card.id, trouble="Starting its thread failed: bb says: Project not found")
    assert card.request == "By title first."


def test_a_card_removed_before_its_thread_starts_starts_none(idle, link, bb, rig):
    link.stop()
    rig.person(cards.remove, rig.person(start_work, "Never mind", board="app").id)
    link.start()
    rig.until(lambda: not owed(rig))
    assert bb.acts == []
