from playwright.sync_api import expect

from bus.core import lookup, spending
from bus.core.spending import Spent
from bus.work import messages
from tests.adapters.web.serving import button
from tests.bus.board.test_traces import HOUR, delegate
from tests.team import Team


def charge(rig, id, spent):
    rig.system(lambda tx: spending.record(tx, lookup.task(tx, id), lookup.message(tx, id), spent))


def test_a_card_has_its_total_and_a_timeline_and_the_costs_page_adds_it_up(rig, visit):
    rig.skip_ahead(-12 * HOUR)
    request = delegate(Team(rig))
    rig.skip_ahead(2 * HOUR)
    page = visit(f"card={request.task}", width=390)
    expect(page.locator("#spent")).to_have_text("122 tokens, $1.00 (no price for 100 tokens)")
    page.get_by_role("link", name="Timeline").click()
    expect(page.locator("#timeline .who")).to_have_text(["lead", "coder", "script", "coder"])
    expect(page.locator("#step-2")).to_contain_text("100 tokens, dollars not reported")
    failed = page.locator("#step-3 rect.failed")
    assert [round(float(failed.get_attribute(name)[:-1])) for name in ("x", "width")] == [30, 30]

    page.locator("#close").click()
    page.locator("#to-costs").click()
    expect(page.locator("#groups tbody tr")).to_have_text(
        ["coder 2 102 $0.50 + 100 tokens with no price", "lead 2 20 $0.50"]
    )
    page.get_by_role("link", name="By sender").click()
    expect(page.locator("#groups .text")).to_have_text(["lead", "operator"])
    assert page.locator("#costs").evaluate("(page) => page.scrollWidth <= page.clientWidth")
    page.get_by_label("Since").fill("<b>whenever")
    button(page, "Show").click()
    expect(page.locator("#costs .trouble")).to_contain_text("'<b>whenever' is not a time")
    page.get_by_role("link", name="30 days").click()
    expect(page.get_by_label("Since")).to_have_value("30d")
    expect(page.locator("#groups .text")).to_have_text(["lead", "operator"])


def test_with_no_dollars_there_is_no_zero_and_a_long_range_is_by_month(rig, site):
    def page(path):
        return site.client(site.token).get(path).text

    assert "There are none" in page("/costs")
    message = rig.person(messages.send, "ada", "Hello")
    for days in (-200, 200):
        rig.skip_ahead(days * 24 * HOUR)
        charge(rig, message.id, Spent(1, 1500, None, 1, 1500))
    text = page("/costs?since=all")
    assert "These programs report no dollars" in text
    assert "Tokens by month" in text
    assert (text.count("<rect"), text.count("$")) == (2, 0)
