"""Merging, keeping and discarding on the board."""

import pytest
from playwright.sync_api import expect

from bus.base.states import MergeState
from bus.work import leases, messages
from tests.adapters.web.serving import button, card, column, drag, titles
from tests.branches import commit, end_merge


@pytest.fixture
def worked(rig, site):
    def worked(title):
        task = rig.person(messages.send, "ada", title).task
        claim = rig.agent("ada").block(leases.claim)
        commit(rig, task)
        rig.agent("ada")(messages.reply, claim.id, "Done", claim.run)

    return worked


def test_every_way_of_moving_to_done_asks(rig, worked, visit):
    for title in ("Dragged", "Carried", "Chosen"):
        worked(title)
    page = visit()
    asked = page.locator("#unmerged")
    expect(page.locator("#needs-count")).to_have_text("3 need you")

    drag(page, card(page, "Dragged").locator(".title"), column(page, "Done"))
    expect(asked).to_contain_text("t1 has 2 files (+10 -3) unmerged on bus/t1.")
    button(asked, "Cancel").click()
    expect(titles(page, "Needs review")).to_have_count(3)
    drag(page, card(page, "Dragged").locator(".title"), column(page, "Done"))
    button(asked, "Keep").click()
    expect(column(page, "Done")).to_contain_text("Kept unmerged")

    page.locator("#title-t2").focus()
    for key in (" ", "ArrowRight", " "):
        page.keyboard.press(key)
    button(asked, "Discard…").click()
    expect(page.locator("#confirm")).to_contain_text("deletes the branch")
    assert rig.show("t2").changes.state == "unmerged"
    button(page.locator("#confirm"), "Discard").click()
    expect(column(page, "Done")).to_contain_text("Discarded")

    page.locator("#title-t3").click()
    page.locator(".panel .move-to select").select_option(label="Done")
    button(asked, "Merge").click()
    expect(card(page, "Chosen")).to_contain_text("In line to merge")
    assert rig.show("t3").column == "Needs review"


def test_a_card_shows_how_its_merge_goes(rig, worked, visit):
    worked("Mend it")
    page = visit("card=t1")
    button(card(page, "Mend it"), "Merge").click()
    expect(page.locator("#confirm")).to_contain_text("Merge 2 changed files of t1 into main?")
    button(page.locator("#confirm"), "Merge").click()
    expect(button(page.locator("#landing"), "Cancel the merge")).to_be_visible()
    end_merge(rig, MergeState.NEEDS_PERSON, "verify failed\n<b>1 test failed</b>")
    expect(card(page, "Mend it")).to_contain_text("Merge needs you")
    expect(page.locator("#landing pre")).to_have_text("<b>1 test failed</b>")
    button(page.locator("#landing"), "Merge into main").click()
    button(page.locator("#confirm"), "Merge into main").click()
    expect(card(page, "Mend it")).to_contain_text("In line to merge")
    end_merge(rig)
    expect(column(page, "Done")).to_contain_text("Merged")
    expect(page.locator("#needs-count.pill")).to_have_count(0)
