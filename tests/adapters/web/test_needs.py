"""The list of what needs you, in a browser."""

import re

from playwright.sync_api import expect

from bus.admin.needs import needs_you
from bus.base.states import Outcome
from bus.board import cards, questions, threads
from bus.core import boards, deliveries
from tests.adapters.web.serving import button, card
from tests.adapters.web.test_deliberate import ignores, release
from tests.asking import Run, command
from tests.branches import commit
from tests.staged_board import Board
from tests.team import Team

# Stands in for the desktop, which a test cannot see.
NOTIFICATIONS = """
window.notes = [];
window.Notification = class {
  static permission = "granted";
  static requestPermission = async () => "granted";
  constructor(title, { body }) { notes.push(`${title} | ${body}`); }
};
"""


def open_list(page):
    page.locator("#needs-count").click()
    expect(page.locator("#needs")).to_be_visible()
    return page.locator(".need.open")


def ask(rig, text, choices=()):
    return rig.agent("ada")(questions.question, text, choices)


def test_a_prompt_on_a_later_page_and_a_failed_subtask_are_counted(rig, visit):
    team = Team(rig)
    rig.system(boards.create, "other")
    rig.person(threads.thread, "waiting", "s", "Tidy", "other", message="Run rm?", source="codex")
    for number in range(50):
        rig.person(cards.add, f"Card {number}")
    page = visit()
    expect(page).to_have_title(re.compile(r"^\(1\) "))
    team.ask("lead", "The job")
    lead = team.start("lead")
    lead.send("coder", "The part")
    lead.end()
    team.start("coder").end("It broke", Outcome.UNUSABLE)
    expect(page.locator("#needs-count")).to_have_text("2 need you")
    expect(card(page, "The job")).to_contain_text("1 failed")
    item = open_list(page)
    expect(item).to_contain_text("Run rm?")
    rig.person(threads.thread, "started", "s")
    expect(item).to_contain_text("It broke")
    button(item, "Retry").click()
    expect(page.locator("#needs")).to_contain_text("Nothing needs you.")
    expect(page).to_have_title("Needs you · Crossbus")


def test_failures_are_dismissed_singly_or_all_at_once(rig, visit):
    for name in "abc":
        rig.person(threads.thread, "failed", name)
    ask(rig, "Still here?")
    page = visit()
    item = open_list(page)
    button(item, "Dismiss").click()
    expect(page.locator(".need")).to_have_count(3)
    page.get_by_role("link", name="Failures").click()
    expect(page.locator(".need")).to_have_count(2)
    button(page, "Dismiss all failures…").click()
    page.locator("#confirm [value=yes]").click()
    expect(item).to_contain_text("Still here?")


def test_each_decision_is_made_by_touch_and_then_the_next_comes_up(rig, visit):
    board = Board(rig, '[bots.ada]\n[bots.runner]\nagent = "claude"')
    gated = board.add("Greet")
    question = ask(rig, "Where to?", ["Staging", "Live"])
    plan = rig.agent("ada")(questions.review, "# Plan\n\nFirst *this*.")
    page = visit(width=390, has_touch=True)
    item = open_list(page)
    expect(item).to_contain_text("Say hello.")
    button(item, "Accept").tap()
    button(item, "Live").tap()
    expect(item.locator(".plan em")).to_have_text("this")
    item.get_by_label("Reply").fill("Then that")
    button(item, "Request changes").tap()
    expect(page.locator("#all-done")).to_be_visible()
    assert rig.show(gated).stage == "refine"
    assert rig.person(questions.decision, question.id).answer == "Live"
    assert rig.person(questions.decision, plan.id).feedback == "Then that"


def test_a_permission_and_a_diff_are_dealt_with(rig, visit):
    rig.configure('[bots.coder]\nagent = "claude"\nconcurrency = 2')
    run = Run(rig, "Test it")
    run.ask(request := command("make test"))
    work = rig.person(threads.thread, "idle", "s", "Mend it").id
    commit(rig, work)
    page = visit()
    item = open_list(page)
    expect(item.locator("pre")).to_have_text("Run: make test")
    button(item, "Allow once").click()
    expect(item.get_by_role("link", name="See the changes")).to_be_visible()
    button(item, "Keep").click()
    expect(page.locator("#all-done")).to_be_visible()
    assert run.ask(request).allowed
    assert rig.show(work).changes.state == "kept"


def test_the_keyboard_walks_the_list_and_an_older_item_takes_no_ones_place(rig, visit):
    letter = rig.system(deliveries.enqueue, channel="webhook", lane="ada/1", kind="answered")
    for text in ("One?", "Two?", "Three?"):
        ask(rig, text)
    page = visit()
    item = open_list(page)
    expect(item).to_be_focused()
    rig.system(deliveries.mark_failed, letter, "refused", final=True)
    expect(page.locator(".need")).to_have_count(4)
    expect(item).to_contain_text("One?")
    page.keyboard.press("ArrowDown")
    expect(item).to_contain_text("Two?")
    item.get_by_label("Reply").fill("Yes")
    page.keyboard.press("Control+Enter")
    expect(item).to_contain_text("Three?")
    expect(item).to_be_focused()
    assert [one.title for one in rig.person(needs_you).items] == ["", "One?", "Three?"]


def test_a_second_click_does_not_land_on_the_next_item(rig, visit):
    for text in ("One?", "Two?"):
        ask(rig, text, ["Yes"])
    page = visit(holds="pause")
    item = open_list(page)
    expect(item).to_contain_text("One?")
    release(page)
    button(item, "Yes").click()
    expect(item).to_contain_text("Two?")
    assert ignores(page, button(item, "Yes"))


def test_one_tab_notifies_once_of_each_new_item(rig, visit):
    ask(rig, "Old?")
    first = visit()
    first.context.add_init_script(NOTIFICATIONS)
    open_list(first)
    with first.expect_response("**/needs_you"):
        button(first, "Notify me").click()
    expect(button(first, "Notify me")).to_have_attribute("aria-pressed", "true")
    second = first.context.new_page()
    second.goto(first.url)
    expect(button(second, "Notify me")).to_have_attribute("aria-pressed", "true")

    def notes(page, count):
        page.wait_for_function(f"() => notes.length >= {count}", polling=50)
        return page.evaluate("notes")

    ask(rig, "New?")
    assert notes(first, 1) == ["ada: New? | New?"]
    rig.person(lambda tx: [threads.thread(tx, "waiting", f"s{n}") for n in range(5)])
    assert notes(first, 2)[1:] == ["5 more things need you | "]
    assert second.evaluate("notes") == []
    with second.expect_response("**/needs_you"):
        first.close()
    ask(rig, "Last?")
    assert notes(second, 1) == ["ada: Last? | Last?"]
