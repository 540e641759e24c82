from playwright.sync_api import expect

from bus.base.states import Outcome
from tests.team import Team


def test_a_leads_card_shows_whom_it_waits_for_and_what_failed(rig, visit):
    team = Team(rig)
    team.ask("lead", "Ship the parser")
    turn = team.start("lead")
    for bot in ("coder", "script", "puller"):
        turn.send(bot)
    turn.end("I will report back.")
    team.start("script").end("No disk", Outcome.FAILED)
    page = visit("card=t1")
    expect(page.locator("#card-t1 footer")).to_contain_text("Waiting for coder, puller")
    expect(page.locator("#card-t1 summary")).to_have_text("3 subtasks 1 failed")
    page.get_by_role("link", name="History").click()
    expect(page.locator("#runs")).to_contain_text("I will report back.")
