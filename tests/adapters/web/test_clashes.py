"""Edits that clash, and a card's earlier texts, in Chromium."""

import pytest
from playwright.sync_api import expect

from adapters.cli.web import sign_in_link
from bus.board import cards, stage_actions, versions
from tests.adapters.web.serving import button, column
from tests.staged_board import Board


@pytest.fixture
def task(rig, site):
    return Board(rig).card_in("Scoped")


def type_scope(page, text):
    page.get_by_label("Edit scope").click()
    page.get_by_label("Scope", exact=True).fill(text)


def save_scope(page):
    button(page.locator("#brief-scope"), "Save").click()


def test_of_two_browsers_the_second_to_save_is_shown_both_texts(rig, site, visit, task):
    link = site.start().link
    first, second = visit(f"card={task}", link=link), visit(f"card={task}", link=link)
    type_scope(first, "First")
    type_scope(second, "Second")
    save_scope(first)
    expect(second.get_by_text("This has changed since you began").last).to_be_visible()
    expect(second.locator("#brief-scope .prose")).to_be_visible()
    save_scope(second)
    expect(second.locator("#clashes pre")).to_have_text("Second")
    expect(second.locator("#brief-scope .prose")).to_have_text("First")

    button(second, "Use this scope instead").click()
    expect(first.locator("#brief-scope .prose")).to_have_text("Second")
    first.get_by_role("link", name="History").click()
    first.get_by_text("Show versions").click()
    button(first.locator(".version", has_text="First"), "Restore").click()
    expect(second.locator("#brief-scope .prose")).to_have_text("First")


def test_a_draft_remembers_what_it_began_from(rig, visit, task):
    page = visit(f"card={task}")
    type_scope(page, "Draft")
    page.get_by_label("More actions").click()
    page.locator("#rename").get_by_label("Title").fill("Drafted")
    rig.person(stage_actions.edit, task, scope="Newer")
    rig.person(cards.rename, "Renamed", task)
    page.reload()
    button(page.locator("#rename"), "Rename").click()
    save_scope(page)
    expect(page.locator("#clashes pre")).to_have_text(["Drafted", "Draft"])
    button(page.locator(".version", has_text="Drafted"), "Keep the current one").click()
    expect(page.locator("#clashes pre")).to_have_text(["Draft"])
    assert (rig.show(task).title, rig.show(task).scope) == ("Renamed", "Newer")


def test_one_edit_after_another_is_no_clash(rig, visit, task):
    rig.person(stage_actions.edit, task, scope="\nOne\r\ntwo\n")
    page = visit(f"card={task}")
    for text in ("Three", "Four"):
        type_scope(page, text)
        save_scope(page)
        expect(page.locator("#brief-scope .prose")).to_have_text(text)
    assert rig.person(versions.versions, task, clashed=True) == []


def test_a_persona_that_changed_meanwhile_is_shown_before_it_is_replaced(rig, visit):
    settings = 'bots.coder.agent = "claude"\n[boards.app]\nworkflow = "staged"\nbot = "coder"\n'
    rig.configure(settings).serve()
    page = visit("board=app", link=sign_in_link(rig.home))
    page.get_by_label("Persona of In progress").click()
    column(page, "In progress").get_by_label("Persona", exact=True).fill("Typed")
    rig.configure(f'{settings}stages.develop.persona = "By hand"')
    button(page, "Save persona").click()
    expect(page.get_by_text("it has become: By hand")).to_be_visible()
    assert "By hand" in rig.home.config.read_text()
    button(page, "Save persona").click()
    expect(page.get_by_label("Persona of In progress")).to_have_text("Typed")


def test_findings_are_whole_at_the_gate_and_under_their_run(rig, visit):
    app, findings = Board(rig), "It is wrong.\n" * 100 + "The end."
    app.advance(task := app.card_in("Validation"))
    app.answer(verdict="fail", findings=findings)
    page = visit(f"card={task}")
    expect(page.locator(".panel .gate")).to_contain_text(findings)
    page.get_by_role("link", name="History").click()
    expect(page.locator("#runs")).to_contain_text(findings)
