"""No click acts on what has only just come under the pointer."""

from playwright.sync_api import expect

from bus.board import questions, threads
from bus.work import control, messages
from tests.adapters.web.serving import button, card, centre
from tests.staged_board import Board


def release(page):
    """Let the moment pass for which new controls are held."""
    page.evaluate("document.getAnimations().forEach((hold) => hold.finish())")


def ignores(page, control, *, touch=False):
    """Whether a click where a control is submits nothing."""
    expect(control).to_be_visible()
    page.evaluate("window.sent = 0; addEventListener('submit', () => sent++, true)")
    (page.touchscreen.tap if touch else page.mouse.click)(*centre(control))
    return page.evaluate("sent") == 0


def test_a_second_click_does_not_act_on_what_the_first_brought_up(rig, visit):
    task = Board(rig).card_in("Scoped")
    page = visit(holds="pause")
    assert ignores(page, button(card(page, "Greet"), "Approve"))  # a link has just led here
    release(page)
    button(card(page, "Greet"), "Approve").click()
    assert ignores(page, button(card(page, "Greet"), "Develop"))
    card(page, "Greet").locator(".title").click()
    expect(page.locator(".panel")).to_be_visible()
    release(page)
    assert not ignores(page, button(page.locator(".panel"), "Develop"))
    assert ignores(page, button(page, "Stop"))
    assert rig.show(task).stage == "develop"


def test_a_click_does_not_act_on_what_an_update_brought_up(rig, visit):
    task = rig.person(messages.send, "ada", "Count").task
    page = visit(f"card={task}", holds="play")
    button(page, "Cancel work").click()
    button(page, "Retry").click()  # a hold ends by itself
    rig.until(lambda: rig.show(task).state == "queued")

    page = visit(f"card={task}", holds="pause")
    rig.person(control.cancel, task)
    assert ignores(page, button(page, "Retry"))


def test_a_double_tap_on_a_card_does_not_answer_its_question(rig, visit):
    rig.person(threads.thread, "started", "a", "Deploy")
    rig.agent("ada", thread="a")(questions.question, "Where to?", ["Staging", "Live"])
    page = visit(width=390, has_touch=True, holds="pause")
    card(page, "Deploy").locator(".title").tap()
    assert ignores(page, button(page, "Live"), touch=True)
    release(page)
    assert not ignores(page, button(page, "Live"), touch=True)
