"""The status page shows the cause of any trouble, and fits a phone."""

from playwright.sync_api import expect

from bus.core import deliveries
from bus.integrations import alerting
from tests.adapters.web.serving import button


def test_a_failing_webhook_shows_at_once_and_a_replay_says_how_it_went(rig, visit):
    def replay():
        button(page.locator("#dead"), "Replay").click()
        rig.until(lambda: rig.person(deliveries.deliveries)[0].status == "pending")
        # While this form is still sending, it would ignore the next click.
        expect(button(page.locator("#dead"), "Replay")).to_have_count(0)

    id = rig.system(deliveries.enqueue, channel="webhook", lane="ada/1", kind="answered")
    page = visit(width=390)
    page.locator("#health").click()
    expect(page.locator("h1")).to_have_text("The bus is healthy")
    rig.system(deliveries.mark_failed, id, "example.test answered 503")
    cause = "ada's webhook delivery: example.test answered 503"
    expect(page.locator("#failing-deliveries")).to_contain_text(cause, timeout=15_000)
    expect(page.locator("h1")).to_have_text("The bus needs attention")

    rig.system(deliveries.mark_failed, id, "example.test answered 404", final=True)
    expect(page.locator("#dead")).to_contain_text("just now")
    for control in (button(page, "Replay"), button(page, "Pause").first):
        box = control.bounding_box()
        assert box["x"] + box["width"] <= 390
    replay()
    rig.system(deliveries.mark_failed, id, "example.test answered 410", final=True)
    expect(page.locator("#toasts .failed")).to_have_text("Failed again: example.test answered 410")
    replay()
    rig.system(deliveries.mark_delivered, id)
    expect(page.locator("#toasts .notice")).to_have_text("Delivered.")
    expect(page.locator("h1")).to_have_text("The bus is healthy")


def test_an_alert_shows_as_it_fires_and_the_channel_can_be_tested(rig, visit):
    rig.configure('alerts = { command = "true", after = 0 }')
    page = visit(width=390)
    page.locator("#health").click()
    id = rig.system(deliveries.enqueue, channel="webhook", lane="ada/1", kind="answered")
    rig.system(deliveries.mark_failed, id, "example.test answered 503")
    alerting.watch(rig.system)
    expect(page.locator("#alerts")).to_contain_text("Firing: Deliveries by webhook", timeout=15_000)
    button(page, "Send a test alert").click()
    expect(page.locator("#toasts .notice")).to_contain_text("on its way, by alert-command")
