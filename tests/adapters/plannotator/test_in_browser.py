import pytest
from playwright.sync_api import Error, expect

from adapters.plannotator import relay, release
from bus.board import cards, questions
from tests.adapters.plannotator.reviewing import PLAN, SETTINGS, ask
from tests.adapters.web.serving import button
from tests.rig import eventually

BY_XHR = """() => new Promise((resolve) => {
  const request = Object.assign(new XMLHttpRequest(), { onloadend: () => resolve(request.status) });
  request.open("GET", "/api/plan");
  request.send();
})"""


@pytest.mark.parametrize("prefix", ["", "/bus"])
def test_a_plan_is_reviewed_inside_the_panel(prefix, rig, site, visit, releases, monkeypatch):
    rig.configure(f'{SETTINGS}[web]\npublic_url = "http://box.example{prefix}"')
    monkeypatch.setattr(relay, "STARTUP_WAIT", 0)
    releases.open.clear()
    review = ask(rig)
    link = site.start().link.replace("/#", f"{prefix}/#")
    page = visit(f"card={review.task}", link=link)
    frame = page.frame_locator(".review iframe")
    expect(frame.get_by_text("Plannotator is starting")).to_be_visible()
    releases.open.set()
    expect(frame.locator("#plan")).to_have_text(PLAN)
    expect(frame.locator("#wizard")).to_be_hidden()
    expect(frame.locator("#news")).to_have_text("streaming")
    expect(frame.locator("#picture")).to_have_js_property("naturalWidth", 7)

    frame.locator("#feedback").fill("Back up twice")
    rig.person(cards.note, "The board moves on", review.task)
    expect(page.locator(".panel")).to_contain_text("The board moves on")
    button(frame, "Send Feedback").click()
    assert rig.until(lambda: rig.person(questions.decision, review.id).feedback) == "Back up twice"
    expect(page.locator("iframe")).to_have_count(0)


def test_it_opens_externally_keeps_preferences_and_cannot_reach_the_board(rig, site, visit):
    review = ask(rig)
    page = visit(f"card={review.task}")
    button(page.frame_locator("iframe"), "light").click()
    eventually((release.folder(rig.home) / "preferences.json").exists)
    with pytest.raises(Error, match="SecurityError"):
        page.frames[1].evaluate("parent.document.title")

    with page.context.expect_page() as opened:
        page.get_by_role("link", name="Open externally").click()
    tab = opened.value
    expect(button(tab, "dark")).to_be_visible()
    assert tab.evaluate("window.origin") == "null"
    assert tab.evaluate(BY_XHR) == 200
    button(tab, "Approve").click()
    expect(tab.locator("#news")).to_have_text("200")
    assert rig.person(questions.decision, review.id).answer == "Approve"


def test_no_address_that_a_review_uses_opens_it_again(rig, site, visit):
    review, sent = ask(rig), []
    page = visit()
    page.on("request", lambda request: sent.append(request.url))
    page.goto(f"{site.url}/?card={review.task}")
    expect(page.frame_locator("iframe").locator("#plan")).to_have_text(PLAN)
    cookie = "{name}={value}".format(**page.context.cookies()[0])
    replayer = site.client(Cookie=cookie, Accept="text/html")
    addresses = [url for url in sent if "/relay/" in url or "/plannotator/" in url]
    assert any("pass=" in url for url in addresses)
    for address in addresses:
        answer = replayer.get(address)
        assert answer.status_code == 404 or "Sign in to Crossbus" in answer.text, address
    assert replayer.post("/pass").status_code == 401
