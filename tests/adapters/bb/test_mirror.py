import pytest
from starlette.responses import JSONResponse, PlainTextResponse

from bus.board import cards, columns, listing
from bus.core.feed import page
from bus.work import messages
from tests.fakes.bb import PERSONAL, PROJECT, days_ago, refusal
from tests.rig import eventually


def test_a_threads_life_moves_its_card(link, bb):
    link.start()
    bb.add("thr_a", title="Fix the login")
    card = link.card("thr_a", column="Backlog", title="Fix the login", board="app", source="bb")
    assert card.url == f"{bb.url}/projects/{PROJECT}/threads/thr_a"
    bb.change("thr_a", status="active", environmentBranchName="bb/login")
    link.card("thr_a", column="In progress", state="running", branch="bb/login")
    bb.change("thr_a", hasPendingInteraction=True)
    link.card("thr_a", column="In progress", state="waiting", waits_for="person")
    bb.change("thr_a", status="idle", hasPendingInteraction=False, output="It is\nfixed.")
    link.card("thr_a", column="Needs review", state="idle", last_message="It is fixed.")
    bb.change("thr_a", status="active", title="Fix the logout too")
    link.card("thr_a", column="In progress", title="Fix the logout too")
    bb.change("thr_a", status="error")
    link.card("thr_a", column="Needs review", state="failed")
    bb.change("thr_a", archivedAt=days_ago(0))
    link.card("thr_a", column="Done", state="done")
    bb.delete("thr_a")
    link.card("thr_a", removed=True)
    assert bb.acts == []


def test_backfill_brings_in_recent_threads_as_they_stand(link, bb, rig):
    bb.add("thr_long_run", status="active", updatedAt=days_ago(15))
    bb.add("thr_answered", status="idle", updatedAt=days_ago(13), output="Done.")
    bb.add("thr_unused", status="idle", updatedAt=days_ago(1))
    bb.add("thr_archived", status="idle", updatedAt=days_ago(2), archivedAt=days_ago(2))
    link.start()

    places = [
        rig.show(f"thr_{name}").column for name in ("long_run", "answered", "unused", "archived")
    ]
    assert places == ["In progress", "Needs review", "Backlog", "Done"]
    assert rig.show("thr_answered").moved_at == bb.threads["thr_answered"]["updatedAt"] / 1000
    assert {event.kind for event in rig.person(page, 0).events} == {"created", "changed"}


def test_an_untitled_personal_thread_in_an_unknown_status_gets_a_card(link, bb, rig):
    bb.add("thr_own", projectId=PERSONAL, title=" ", titleFallback=None, status="hibernating")
    link.start()
    own = rig.show("thr_own")
    assert (own.board, own.title) == ("personal", "Thread thr_own")
    assert own.url == f"{bb.url}/threads/thr_own"


def test_backfill_leaves_out_hidden_threads_and_old_ones_until_they_run(link, bb):
    bb.add("thr_old", status="idle", updatedAt=days_ago(15))
    bb.add("thr_hidden", visibility="hidden")
    link.start()
    assert not link.has_card("thr_old")
    assert not link.has_card("thr_hidden")

    bb.change("thr_old", status="active")
    link.card("thr_old", column="In progress")


def test_with_backfill_off_only_what_happens_from_now_on_is_shown(link, bb):
    bb.add("thr_a", status="active", updatedAt=days_ago(0.01))
    link.start("[board]\nbackfill_days = 0")
    link.catch_up()
    assert not link.has_card("thr_a")
    bb.change("thr_a", status="idle", output="Finished.")
    link.card("thr_a", column="Needs review")


def test_any_number_of_threads(link, bb, rig):
    for number in range(450):
        bb.add(f"thr_{number}", status="idle", output=f"Answer {number}")
    link.start()
    assert rig.person(listing.board, "app", column="review").columns[0].count == 450
    for number in range(250):
        bb.change(f"thr_{number}", status="active")
    rig.until(lambda: rig.person(listing.board, "app", column="doing").columns[0].count == 250)


def test_children_roll_up_across_projects_and_through_hidden_threads(link, bb):
    bb.add("thr_top", status="idle", updatedAt=days_ago(40))
    bb.add("thr_link", parentThreadId="thr_top", visibility="hidden")
    bb.add("thr_kid", parentThreadId="thr_link", projectId=PERSONAL, status="active")
    bb.add("thr_grandkid", parentThreadId="thr_kid")
    link.start()
    top = link.card("thr_top", child_count=2)
    assert [child.thread for child in top.children] == ["thr_kid", "thr_grandkid"]

    bb.change("thr_kid", parentThreadId=None)
    link.card("thr_kid", parent=None, child_count=1)
    bb.silent = True
    bb.change("thr_grandkid", parentThreadId=None)
    bb.silent = False
    bb.change("thr_kid", parentThreadId="thr_grandkid")
    link.card("thr_grandkid", parent=None, child_count=1)


def test_a_project_shares_the_board_of_its_folder(link, bb, rig):
    (rig.folder / "site" / ".git").mkdir(parents=True)
    bb.projects[PROJECT]["sources"] = [{"type": "local_path", "path": str(rig.folder / "site")}]
    bb.add("thr_a")
    link.start(f'[boards.web]\npath = "{rig.folder / "site"}"')
    assert rig.show("thr_a").board == "web"
    bb.projects["proj_2"] = {"id": "proj_2", "name": "Second One"}
    bb.add("thr_b", projectId="proj_2")
    link.card("thr_b", board="second-one")


def test_news_that_is_no_change_of_status_leaves_a_card_where_it_was_put(link, bb, rig):
    bb.add("thr_running", status="active")
    bb.add("thr_idle", status="idle", output="Hello.")
    bb.add("thr_parked")
    bb.add("thr_removed")
    link.start()
    rig.agent("bb", thread="thr_running")(cards.move, "review")
    rig.person(cards.move, "doing", "thr_idle")
    rig.person(columns.add_column, "Later", "app")
    rig.person(cards.move, "later", "thr_parked")
    rig.person(cards.remove, "thr_removed")
    bb.change("thr_running", title="Renamed")
    bb.change("thr_idle", title="Renamed")
    bb.change("thr_parked", status="active")
    bb.change("thr_removed", status="active")
    assert link.card("thr_running", title="Renamed").column == "Needs review"
    assert link.card("thr_idle", title="Renamed").column == "In progress"
    assert link.card("thr_parked", state="running").column == "Later"
    assert link.card("thr_removed", state="running").removed
    assert bb.acts == []


def test_what_happened_while_we_were_away_is_caught_up_with(link, bb, rig):
    for name in ("turn", "gone", "same"):
        bb.add(f"thr_{name}", status="idle")
    link.start("[bots.helper]")
    asked = rig.person(messages.send, "helper", "Look into it", task="thr_gone")
    link.stop()
    bb.change("thr_turn", output="A whole turn went by.")
    bb.delete("thr_gone")
    cursor = rig.person(page, None).cursor
    link.start("[bots.helper]")
    assert rig.show("thr_turn").column == "Needs review"
    gone = rig.show(asked.task)
    assert (gone.removed, gone.messages[0].status) == (True, "cancelled")
    assert rig.show("thr_same").id not in {e.task for e in rig.person(page, cursor).events}


def test_bb_being_down_is_reported_and_changes_no_card(link, bb, rig):
    bb.add("thr_a", status="active")
    link.start()
    before = rig.show("thr_a")
    bb.stop()
    eventually(lambda: not link.health[0])
    assert bb.url in link.health[1]
    assert rig.show("thr_a") == before
    bb.change("thr_a", status="idle")
    bb.start()
    link.card("thr_a", column="Needs review")
    eventually(lambda: link.health[0])


@pytest.mark.parametrize(
    ("overrides", "healthy"),
    [
        ({"list": refusal(500, "internal")}, False),
        ({"list": PlainTextResponse("<html>")}, False),
        ({"list": JSONResponse({"threads": []})}, False),
        ({"list": JSONResponse([]), "get": refusal(404, "not_found")}, False),
        ({"list": JSONResponse([])}, True),
    ],
)
def test_a_bad_listing_is_never_taken_for_deletions(link, bb, rig, overrides, healthy):
    bb.add("thr_a", status="active")
    link.start()
    link.stop()
    before, bb.overrides = rig.show("thr_a"), overrides
    link.start()
    assert (link.health[0], rig.show("thr_a")) == (healthy, before)


def test_a_server_with_no_socket_and_no_output_route_is_polled(link, bb):
    bb.has_socket, bb.overrides = False, {"output": refusal(404, "not_found")}
    link.start()
    assert link.health == (True, f"its socket is shut; polling bb at {bb.url}")
    bb.add("thr_a", status="active")
    link.card("thr_a", column="In progress", last_message=None)


def test_a_note_from_a_thread_that_we_have_not_seen_yet_lands_on_its_card(link, bb, rig):
    link.start()
    noted = rig.agent("bb", thread="thr_a", guessed=True)(cards.note, "Early bird")
    bb.add("thr_a", status="active")
    link.card("thr_a", id=noted.id, board="app", note="Early bird", column="In progress")
