from playwright.sync_api import expect

from bus.work import messages, steering
from tests.bus.privacy import World
from tests.bus.work.test_logs import line, write
from tests.rig import eventually


def test_the_panel_shows_a_turn_as_it_happens_and_its_reply_box_joins_it(rig, site, visit):
    world = World(rig)
    turn = world.start(rig.person(messages.send, "lead", "Build it").task)
    page = visit("card=t1")
    write(turn, line("text", "Looking"), line("tool", "Bash: echo <b>"))
    expect(page.locator(".log .tool")).to_have_text("Bash: echo <b>")
    expect(page.locator(".card .step")).to_have_text("Bash: echo <b>")
    write(turn, line("tool", "Read: notes"))
    expect(page.locator(".card .step")).to_have_text("Read: notes")

    expect(page.locator(".purpose b")).to_have_text("Steer")
    page.get_by_label("Reply").fill("In blue")
    page.get_by_role("button", name="Send").click()
    eventually(lambda: rig.system(steering.take, turn.actor.run, can_join=True))
    expect(page.locator("#message-2")).to_contain_text("joined the turn")
    world.finish(turn, "Built in blue")
    expect(page.locator("#conversation").get_by_text("Built in blue")).to_have_count(1)
    expect(page.locator(".step")).to_have_count(0)
    expect(page.locator(".purpose b")).to_have_text("Follow up")


def test_an_old_log_hides_no_live_one_and_colour_codes_are_dropped(rig, site, visit):
    world = World(rig)
    first = world.start(rig.person(messages.send, "lead", "Build it").task)
    write(first, line("text", "\x1b[1;32mOld\x1b[0m"))
    world.finish(first, "Built")
    page = visit("card=t1&tab=history")
    page.locator("#runs summary").click()
    expect(page.locator(".log")).to_have_text("Old")
    page.get_by_label("Reply").fill("Again")
    page.keyboard.press("Control+Enter")
    expect(page.locator("#message-2")).to_be_visible()
    write(second := world.start("t1"), "New \x1b[3", file="stdout")
    expect(page.locator("[open] > .log")).to_have_text("New")
    write(second, "1mand red\x1b[0m", file="stdout")
    expect(page.locator("[open] > .log")).to_have_text("New and red")
