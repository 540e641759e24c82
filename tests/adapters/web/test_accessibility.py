"""axe-core finds nothing serious on any page, light or dark."""

from playwright.sync_api import expect

from bus.core.spending import Spent
from tests.adapters.web.serving import button
from tests.adapters.web.test_costs import charge


def test_the_board_and_the_panel(busy, visit, audit):
    audit(page := visit())
    page.locator("[data-new]").first.click()
    audit(page)
    tabs = "", "changes", "timeline", "history"
    for query in ("card=t1", *(f"card={busy}&tab={tab}" for tab in tabs)):
        audit(page := visit(query, width=700))
    button(page, "Cancel work").click()
    expect(page.locator("#confirm")).to_be_visible()
    audit(page)


def test_the_other_pages(rig, busy, visit, audit):
    charge(rig, busy, Spent(2, 900, 0.5, 1, 400))
    page = visit(width=390)
    page.locator("#needs-count").click()
    expect(page.locator(".need.open")).to_be_visible()
    for item in page.locator(".need").all():
        item.locator(".heading").click()
        expect(item).to_contain_class("open")
        audit(page)
    page.locator("#health").click()
    expect(button(page, "Replay")).to_be_visible()
    audit(page)
    page.locator("#to-costs").click()
    expect(page.locator("#dollars rect")).to_be_visible()
    audit(page)
    page.context.clear_cookies()
    page.reload()
    expect(page.get_by_text("Sign in to Crossbus")).to_be_visible()
    audit(page)
