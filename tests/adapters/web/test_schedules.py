from playwright.sync_api import expect

from bus.work import messages
from tests.adapters.web.serving import button
from tests.bus.work.test_schedules import SETTINGS


def test_the_status_page_lists_a_schedule_and_fires_it(rig, visit):
    rig.configure(SETTINGS)
    page = visit()
    page.get_by_role("link", name="Status").click()
    row = page.locator("#schedules tr", has_text="standup")
    expect(row).to_contain_text("Never")
    button(row, "Run now").click()
    expect(row).to_contain_text("t1 pending")
    rig.agent("bob")(messages.reply, 1, "Nothing")
    expect(row).to_contain_text("t1 done")
