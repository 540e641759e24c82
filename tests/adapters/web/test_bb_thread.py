"""A thread of the stand-in bb, followed and steered from the board."""

from playwright.sync_api import expect

from tests.adapters.bb.conftest import bb as bb
from tests.adapters.bb.conftest import link as link
from tests.adapters.web.serving import card, column, drag, titles


def test_a_thread_is_followed_replied_to_and_archived(link, bb, visit):
    link.start()
    page = visit()
    bb.add("thr_a", status="active", title="Mend the login")
    expect(titles(page, "In progress")).to_have_text(["Mend the login"])
    bb.change("thr_a", hasPendingInteraction=True)
    expect(page.locator("#needs-count")).to_have_text("1 needs you")
    bb.change("thr_a", "It is mended.", status="idle", hasPendingInteraction=False)
    expect(titles(page, "Needs review")).to_have_text(["Mend the login"])

    titles(page, "Needs review").click()
    expect(page.locator(".panel")).to_contain_text("It is mended.")
    page.get_by_label("Reply").fill("Add a test")
    page.keyboard.press("Control+Enter")
    page.get_by_label("Close", exact=True).click()
    expect(titles(page, "In progress")).to_have_text(["Mend the login"])
    assert "Add a test" in str(bb.acts)

    bb.change("thr_a", "Tested.", status="idle")
    expect(titles(page, "Needs review")).to_have_text(["Mend the login"])
    drag(page, card(page, "Mend the login"), column(page, "Done"))
    link.card("thr_a", column="Done", moving_to=None)
    assert bb.is_archived("thr_a")
