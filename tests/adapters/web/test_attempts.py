from playwright.sync_api import expect

from bus.queue.outbox import Draft
from bus.work import leases, messages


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
    expect(page.locator("#attempt-t3")).to_contain_text("Cancelled by operator")
    page.locator("#attempt-t1 header a").click()
    expect(page.locator("#message-1-answer")).to_contain_text('"*<b>7</b>*"')
