"""The board, in Chromium."""

import re

from playwright.sync_api import expect

from bus.board import cards, columns, listing, threads
from bus.core import deliveries
from bus.integrations.bb import remote_threads
from bus.queue.outbox import Draft
from bus.work import messages
from tests.adapters.web.serving import button, card, centre, column, drag, titles

HOSTILE = '<img src="x" onerror="document.title=1">"\'</textarea>{{ 7*7 }}'


def add(rig, *names, **where):
    for name in reversed(names):
        rig.person(cards.add, name, **where)


def stored(rig, role):
    return [one.title for one in rig.person(listing.board, column=role).columns[0].tasks]


def test_the_mouse_moves_and_reorders(rig, visit):
    add(rig, "One", "Two", "Three")
    page = visit()
    drag(page, card(page, "One"), card(page, "Two"), down=0.9)
    rig.until(lambda: stored(rig, "todo") == ["Two", "One", "Three"])
    drag(page, card(page, "Three"), column(page, "Needs review"))
    rig.until(lambda: stored(rig, "review") == ["Three"])
    expect(column(page, "Needs review").locator("header .count")).to_have_text("1")
    expect(titles(page, "Backlog")).to_have_text(["Two", "One"])
    assert "card=" not in page.url


def test_a_finger_that_rests_on_a_card_drags_it(rig, visit):
    add(rig, "One")
    page = visit(has_touch=True)
    screen = page.context.new_cdp_session(page)

    def touch(kind, *points):
        fingers = [{"x": x, "y": y} for x, y in points]
        screen.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": fingers})

    touch("touchStart", centre(card(page, "One")))
    expect(page.locator(".ghost")).to_be_visible()
    for name in "In progress", "Needs review":
        touch("touchMove", centre(column(page, name)))
    expect(column(page, "Needs review").locator(".marker")).to_be_visible()
    touch("touchEnd")
    rig.until(lambda: stored(rig, "review") == ["One"])


def test_the_keyboard_moves_and_reorders(rig, visit):
    add(rig, "One", "Two")
    add(rig, "Three", column="doing")
    page = visit()
    titles(page, "Backlog").first.focus()
    for key in "Space", "ArrowRight", "Escape", "ArrowDown", "Space", "ArrowRight", "Space":
        page.keyboard.press(key)
    rig.until(lambda: stored(rig, "doing") == ["Three", "Two"])
    expect(column(page, "In progress").locator("header .count")).to_have_text("2")
    for key in "Space", "ArrowUp", "Enter":
        page.keyboard.press(key)
    rig.until(lambda: stored(rig, "doing") == ["Two", "Three"])
    assert stored(rig, "todo") == ["One"]


def test_a_refused_move_puts_the_card_back_and_says_why(rig, visit):
    rig.configure("[boards.app]\n[boards.lib]")
    add(rig, "One", board="app")
    rig.person(columns.add_column, "Blocked", "lib")
    page = visit()
    drag(page, card(page, "One"), column(page, "Blocked"))
    expect(page.locator("#toasts")).to_contain_text("app has no column 'Blocked'")
    expect(titles(page, "Backlog")).to_have_text(["One"])

    button(page, "New in Blocked").click()
    page.get_by_label("Title").fill("Two")
    button(page, "Create").click()
    expect(titles(page, "Backlog")).to_have_text(["Two", "One"])


def test_archiving_a_worktree_is_confirmed_first(rig, visit):
    rig.configure('bb.url = "http://127.0.0.1:9"')  # never called: only the board is served
    rig.person(threads.thread, "idle", "a", "Parser", source="bb")
    seen = remote_threads.RemoteThread(
        "a", "p", "Parser", "idle", None, None, False, "fix", True, "", 0
    )
    rig.system(remote_threads.THREADS.put, seen.id, seen)
    page = visit()
    for answer in "Go back", "Go ahead":
        expect(titles(page, "Backlog")).to_have_text(["Parser"])
        assert rig.person(deliveries.deliveries) == []
        drag(page, card(page, "Parser"), column(page, "Done"))
        expect(page.locator("#confirm")).to_contain_text("workspace")
        button(page, answer).click()
    expect(column(page, "Backlog")).to_contain_text("Moving to Done")


def test_cards_follow_their_threads_live(rig, visit):
    page = visit()
    facts = {"title": "Parser", "branch": "fix", "source": "codex", "addressable": True}
    handle = rig.person(threads.thread, "started", "a", message="Reading", **facts).handle
    face = column(page, "In progress").locator(".card")
    for text in "Parser", "fix", "Reading", "Running", handle, "just now":
        expect(face).to_contain_text(text)

    rig.person(threads.thread, "started", "b", title="Lexer", parent="a")
    expect(face.get_by_text("Lexer")).to_be_visible()
    rig.person(threads.thread, "idle", "b")
    expect(face.get_by_text("Lexer")).to_be_hidden()
    expect(face).to_contain_text("1 subtask")

    rig.person(threads.thread, "idle", "a")
    rig.person(cards.note, "Have a look", "a")
    expect(column(page, "Needs review").locator(".card p").first).to_have_text("Have a look")


def test_hostile_text_stays_text(rig, visit):
    rig.person(columns.add_column, HOSTILE[:39])
    body = f"{HOSTILE}\n\n![x](https://other.example/x.png) [y](javascript:alert(1))"
    task = rig.person(cards.add, HOSTILE, body, bot="ada").id
    rig.person(cards.note, HOSTILE, task)
    rig.person(threads.thread, "started", "a", HOSTILE, parent=task, branch=HOSTILE)
    page = visit(f"card={task}&q=<img")
    for place in ".card .title", ".card .note", ".card .family span", ".panel h2", ".said p":
        expect(page.locator(place).first).to_have_text(HOSTILE)
    assert page.locator("#work :is(img, script, [href^=javascript])").count() == 0
    assert page.title().startswith("<img")


def test_projects_search_and_bots_filter_the_board(rig, visit):
    rig.configure("[bots.ada]\n[boards.app]\n[boards.lib]")
    add(rig, "Login", "Logout", board="app")
    add(rig, "Parser", board="lib", bot="ada")
    page = visit()
    expect(page.locator(".card .chip")).to_have_text(["lib", "app", "app"])
    page.get_by_role("searchbox").fill("LOGO")
    expect(titles(page, "Backlog")).to_have_text(["Logout"])
    page.get_by_role("searchbox").fill("")
    page.locator("#filters [name=bot]").select_option("ada")
    expect(titles(page, "Backlog")).to_have_text(["Parser"])
    page.locator("#filters [name=board]").select_option("app")
    expect(column(page, "Backlog")).to_contain_text("No card matches")
    page.go_back()
    expect(titles(page, "Backlog")).to_have_text(["Parser"])
    expect(page.locator("#filters [name=board]")).to_have_value("")


def test_one_projects_columns_are_edited(rig, visit):
    add(rig, "One")
    page = visit("board=default")
    names = page.locator(".column h2")

    def edit(name, press, **fields):
        page.get_by_label(f"Edit {name}").click()
        for label, text in fields.items():
            column(page, name).get_by_label(label.replace("_", " ")).fill(text)
        button(column(page, name), press).click()

    edit("Backlog", "Add after", New_column="Next")
    edit("Next", "Rename", Column_name="Soon")
    edit("Soon", "Move left")
    expect(names).to_have_text(["Soon", "Backlog", "In progress", "Needs review", "Done"])
    edit("Backlog", "Delete column")
    button(page.locator("#confirm"), "Delete column").click()
    expect(titles(page, "Soon")).to_have_text(["One"])


def test_a_narrow_window_folds_columns_into_strips_that_take_drops(rig, visit):
    add(rig, "One", column="doing")
    page = visit(width=800)
    expect(page.locator(".column h2:visible")).to_have_text(["In progress", "Needs review"])
    drag(page, card(page, "One"), column(page, "Done"))
    rig.until(lambda: stored(rig, "done") == ["One"])
    page.get_by_title("Unfold Done").click()
    expect(card(page, "One")).to_be_visible()


def test_a_phone_shows_one_column_and_a_picker(rig, visit):
    add(rig, "W" * 150)
    page = visit(width=375, has_touch=True, is_mobile=True)
    expect(page.locator(".column h2:visible")).to_have_text(["In progress"])
    page.locator("#tabs").get_by_text("Backlog").tap()
    expect(page.locator(".column h2:visible")).to_have_text(["Backlog"])
    assert page.evaluate("document.documentElement.scrollWidth") == 375
    page.get_by_label("Move to").select_option(label="Needs review")
    rig.until(lambda: stored(rig, "review"))


def test_five_thousand_cards_are_paged(rig, visit):
    rig.person(messages.send_many, [Draft("ada", f"Job {n}") for n in range(1, 5001)])
    page = visit("page.todo=99")
    pager = page.locator(".pager")
    expect(pager).to_contain_text(re.compile("4,901.4,950 of 5,000"))
    pager.get_by_label("Next page").click()
    expect(titles(page, "Backlog")).to_have_text([f"Job {n}" for n in range(50, 0, -1)])

    drag(page, card(page, "Job 49"), card(page, "Job 50"), down=0.1)
    around = {"column": "todo", "offset": 4949, "limit": 3}
    rig.until(
        lambda: (
            [one.title for one in rig.person(listing.board, **around).columns[0].tasks]
            == ["Job 51", "Job 49", "Job 50"]
        )
    )


def test_the_status_page_steers_bots_and_a_lost_bus_is_announced(rig, site, visit):
    rig.person(messages.send, "ada", "Hello")
    page = visit()
    page.get_by_role("link", name="Status").click()
    row = page.locator("#bots tr", has_text="ada")
    expect(row).to_contain_text("has not read its inbox")
    button(row, "Pause").click()
    expect(button(row, "Resume")).to_be_visible()
    site.close()
    expect(page.get_by_text("Cannot reach the bus")).to_be_visible()
