"""Teammates on the board: signing in and out, what each is offered, and revoking."""

from playwright.sync_api import expect

from adapters.web.token import link
from bus.board import questions
from bus.core import tokens
from bus.work import messages
from tests.adapters.web.serving import button, card, column, drag, titles
from tests.asking import Run, command

CONTROLS = "form[data-op], #request-changes, textarea, [data-new], .editor, iframe"


def link_for(rig, site, name, **options):
    token = rig.person(tokens.issue_token, person=name, **options).token
    return link(f"{site.start().url}/", token)


def test_the_operator_issues_a_link_and_revoking_it_signs_the_teammate_out(rig, visit, audit):
    rig.person(messages.send, "ada", "Count")
    operator = visit()
    operator.locator("#viewer summary", has_text="operator").click()
    operator.get_by_role("link", name="People and tokens").click()
    operator.get_by_label("Name").fill("Ann")
    button(operator, "Issue a token").click()
    expect(operator.locator("#token-1")).to_contain_text("Full")
    audit(operator)

    ann = visit("card=t1", link=(given := operator.get_by_label("Sign-in link").input_value()))
    assert "bus_" not in ann.url
    ann.get_by_label("Reply").fill("Up to ten")
    button(ann, "Send").click()
    expect(ann.locator("#conversation .who")).to_have_text(["operator", "You"])
    assert rig.show("t1").messages[-1].from_bot == "ann"

    button(operator, "Revoke…").click()
    button(operator.locator("#confirm"), "Revoke").click()
    expect(ann.get_by_text("Sign in to Crossbus")).to_be_visible()
    ann.goto(given)
    expect(ann.locator("#link-refused")).to_be_visible()


def test_signing_out_ends_the_session_in_every_tab(rig, site, visit):
    page = visit(link=link_for(rig, site, "ann"))
    (other := page.context.new_page()).goto(f"{site.url}/people")
    expect(other.get_by_text("Only the operator may")).to_be_visible()
    other.goto(f"{site.url}/status")
    other.locator("#viewer summary", has_text="ann").click()
    expect(other.get_by_text("People and tokens")).to_have_count(0)
    button(other, "Sign out").click()
    for tab in (page, other):
        expect(tab.get_by_text("Sign in to Crossbus")).to_be_visible()
    assert page.context.cookies() == []


def test_a_teammate_is_not_offered_always(rig, site, visit):
    rig.configure('[bots.coder]\nagent = "claude"')
    (run := Run(rig, "Test it")).ask(command("make test"))
    page = visit(f"card={run.job.task}", link=link_for(rig, site, "ann"))
    expect(page.locator(".choices button")).to_have_count(3)
    expect(page.locator(".dock")).not_to_contain_text("lways")
    button(page.locator(".dock"), "Allow once").click()
    expect(page.locator("#conversation .who").last).to_have_text("You")
    assert rig.person(questions.decision, 1).decided_by == "ann"


def test_a_read_only_board_has_no_controls(rig, site, busy, visit, audit):
    page = visit(link=link_for(rig, site, "rob", read_only=True))
    expect(page.locator("#viewer")).to_contain_text("Read-only")
    drag(page, card(page, "Count").locator(".title"), column(page, "Done"))
    page.keyboard.press(" ")
    expect(page.locator(".carried, #toasts p")).to_have_count(0)
    expect(titles(page, "Done")).to_have_count(0)

    tasks = page.locator(".card").evaluate_all("cards => cards.map(card => card.dataset.id)")
    cards = [f"?card={task}" for task in tasks]
    for address in ("status", "?board=app", *cards, f"?card={busy}&tab=history"):
        page.goto(f"{site.url}/{address}")
        page.locator("#app").wait_for()
        assert page.locator(CONTROLS).count() == 0, address
    page.goto(f"{site.url}/?card={busy}&tab=changes")
    page.locator(".line").first.click()
    expect(page.locator(".dock").get_by_text("Run: make test")).to_be_visible()
    assert page.locator(CONTROLS).count() == 0
    audit(page)
    page.locator("#needs-count").click()
    expect(page.locator(".need.open")).to_be_visible()
    for item in page.locator(".need").all():
        item.locator(".heading").click()
        expect(item).to_contain_class("open")
        assert page.locator(CONTROLS).count() == 0
