import pytest
from playwright.sync_api import expect

from bus.board import finishing
from bus.errors import Refused
from bus.queue.outbox import Draft
from bus.work import leases, messages
from tests.workshop import Workshop


def test_a_fan_outs_card_shows_each_answer_and_cancels_the_rest(rig, visit):
    drafts = [Draft(bot, "Count", schema={}) for bot in ("ada", "bob", "bob")]
    rig.person(messages.send_many, drafts, together=True)
    rig.agent("ada")(messages.reply, 1, '"*<b>7</b>*"')
    rig.agent("bob")(leases.fail, rig.agent("bob").block(leases.claim).run, "No disk", retry=False)
    page = visit("card=t4")
    expect(page.locator("#card-t4 summary")).to_have_text("3 subtasks 1 failed")
    expect(page.locator("#attempt-t1")).to_contain_text('"*<b>7</b>*"')
    expect(page.locator("#attempt-t2")).to_contain_text("No disk")
    page.get_by_role("button", name="Cancel work").click()
    page.locator("#confirm").get_by_role("button", name="Cancel work").click()
    expect(page.locator("#attempt-t3")).to_contain_text("Cancelled by operator")
    page.locator("#attempt-t1 header a").click()
    expect(page.locator("#message-1-answer")).to_contain_text('"*<b>7</b>*"')


def test_a_person_compares_attempts_in_worktrees_and_merges_one(rig, visit):
    shop = Workshop(rig).open()
    scripts = "echo 1 > a.txt; echo One file.", "echo 1 > b.txt; seq 3 > c.txt; echo Two files."
    drafts = [Draft("coder", script, board="app") for script in scripts]
    rig.person(messages.send_many, drafts, together=True)
    rig.run("wait", "t3")
    with pytest.raises(Refused, match="merge one"):
        rig.person(finishing.finish, "t3", "merge")
    page = visit("card=t3", link=rig.run("open", "--print").stdout.strip())
    first, second = page.locator("#attempt-t1"), page.locator("#attempt-t2")
    expect(first).to_contain_text("One file.")
    assert first.bounding_box()["y"] == second.bounding_box()["y"]
    second.get_by_role("link", name="changes to 2 files").click()
    expect(page.locator("#changes")).to_contain_text("c.txt")
    page.go_back()

    second.get_by_role("button", name="Merge into").click()
    page.locator("#confirm").get_by_role("button", name="Merge into").click()
    expect(second).to_contain_text("Merged")
    assert rig.show("t3").role == "review"
    first.get_by_role("button", name="Discard").click()
    page.locator("#confirm").get_by_role("button", name="Discard").click()
    rig.until(lambda: rig.show("t3").role == "done")
    assert {file.name for file in shop.app.glob("?.txt")} == {"b.txt", "c.txt"}
