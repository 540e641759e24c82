"""Filters find what is on the cards, and the board keeps its bearings as things change."""

from playwright.sync_api import expect

from bus.board import cards, columns, questions, threads
from bus.core import boards
from bus.work import leases, messages
from tests.adapters.web.serving import button, card, column, titles


def test_search_and_the_bot_filter_find_what_the_cards_show(rig, visit):
    rig.person(threads.thread, "idle", "a", "Session", source="codex", addressable=True)
    rig.person(threads.thread, "idle", "b", "Thread", source="claude")
    rig.person(cards.add, "Bulk 017 needle")
    asked = rig.person(messages.send, "ada", "Request")
    rig.agent("ada").block(leases.claim)
    rig.agent("ada")(messages.reply, asked.id, "The WALRUS is 100% sure")
    rig.agent("ada", thread="b")(questions.question, "Which Ünicorn?")
    page = visit()
    shown = page.locator(".card .title")
    for words, title in {
        "claude": "Thread",
        "walrus 100%": "Request",
        "needle  bulk": "Bulk 017 needle",
        '"is 100%" the': "Request",
        "ünicorn": "Thread",
        "Codex": "Session",
    }.items():
        page.get_by_label("Search").fill(words)
        expect(shown).to_have_text([title])
    page.go_back()
    expect(shown).to_have_count(4)
    expect(page.get_by_label("Search")).to_have_value("")
    for bot, title in (("ada", "Request"), ("claude", "Thread"), ("codex", "Session")):
        page.locator("#filters [name=bot]").select_option(bot)
        expect(shown).to_have_text([title])


def test_deleting_a_column_with_a_role_warns_and_can_be_undone(rig, visit):
    rig.person(cards.add, "One")
    before = [(one.name, one.role) for one in rig.person(columns.columns)]
    page = visit("board=default")
    page.get_by_label("Edit Needs review").click()
    button(page, "Delete column").click()
    expect(page.locator("#confirm")).to_contain_text("Automation skips this step")
    page.locator("#confirm .danger").click()
    expect(page.locator(".column")).to_have_count(3)
    page.get_by_label("Edit Backlog").click()
    button(page, "Bring back Needs review").click()
    expect(page.locator(".column")).to_have_count(4)
    assert [(one.name, one.role) for one in rig.person(columns.columns)] == before

    rig.person(columns.delete_column, "doing")
    assert rig.person(columns.add_column, "in progress")[1].role == "doing"


def test_a_new_project_changes_no_colour_and_no_choice(rig, visit):
    def add_project(name):
        rig.system(boards.create, name)
        rig.person(cards.add, f"In {name}", board=name)
        expect(card(page, f"In {name}")).to_be_visible()

    page = visit()
    chosen = page.locator("#new [name=board]")
    button(page, "New in Backlog").click()
    add_project("middle")
    expect(chosen).to_have_value("default")
    page.keyboard.press("Escape")
    colour = card(page, "In middle").locator(".chip").get_attribute("class")
    add_project("first")
    expect(chosen).to_have_value("middle")
    expect(card(page, "In middle").locator(".chip")).to_have_class(colour)


def test_a_keyboard_drop_on_a_folded_column_keeps_the_focus(rig, visit):
    rig.person(cards.add, "One", column="review")
    page = visit(width=800)
    expect(column(page, "Done")).to_have_attribute("data-folded", "")
    titles(page, "Needs review").focus()
    for key in (" ", "ArrowRight", " "):
        page.keyboard.press(key)
    expect(column(page, "Done").locator("header .count")).to_have_text("1")
    expect(titles(page, "Done")).to_be_focused()


def test_a_tab_that_is_signed_out_shows_no_cards(rig, visit):
    rig.person(cards.add, "One")
    page = visit()
    page.context.clear_cookies()
    rig.person(cards.add, "Two")
    expect(page.locator("#signed-out")).to_contain_text("bus open --print")
    expect(page.locator(".card")).to_have_count(0)
