"""A card's panel, in a browser."""

import os

import pytest
from playwright.sync_api import expect

from adapters.cli.web import sign_in_link
from bus.board import cards, questions, stage_actions, threads
from bus.work import messages
from tests.adapters.web.serving import button, card, column, titles
from tests.branches import commit

STAGED = '[bots.ada]\n[boards.app]\nworkflow = "staged"\nbot = "ada"\n'
REFINED = "## Refined\nThe **problem**\n## Scope\n- [ ] Mend it"


def answer(rig, task, text):
    rig.until(lambda: rig.show(task).state == "queued")
    rig.agent("ada")(messages.reply, task, text)


def test_a_reply_is_sent_and_its_answer_appears(rig, visit):
    task = rig.person(messages.send, "ada", "First").task
    page = visit()
    card(page, "First").click()
    answer(rig, task, "It is **bold**")
    expect(page.locator(".said strong")).to_have_text("bold")
    assert page.url.endswith(f"?card={task}")

    page.get_by_label("Reply").fill("Second\nline")
    page.keyboard.press("Control+Enter")
    expect(page.get_by_label("Reply")).to_have_value("")
    assert [(one.to_bot, one.body) for one in rig.show(task).messages[1:]] == [
        ("ada", "Second\nline")
    ]
    page.keyboard.press("Escape")
    expect(page.locator(".panel")).to_be_hidden()


@pytest.mark.parametrize("width", [360, 1400])
def test_a_card_s_controls_stay_on_one_line(rig, visit, width):
    task = rig.person(messages.send, "ada", "First").task
    commit(rig, task)  # which gives it one more tab
    page = visit(f"card={task}", width=width)
    cancel, move = (page.locator(f".tools {one}").bounding_box() for one in ("button", "select"))
    assert cancel["y"] == move["y"]


def test_half_typed_text_outlasts_updates_other_cards_and_reloads(rig, visit):
    rig.person(messages.send, "bob", "Other")
    task = rig.person(messages.send, "ada", "First").task
    page = visit(f"card={task}")
    box = page.get_by_label("Reply")
    box.press_sequentially("Hf")
    page.keyboard.press("ArrowLeft")
    rig.person(cards.note, "News", task)
    answer(rig, task, "Answered")
    expect(page.locator(".panel")).to_contain_text("Answered")
    page.keyboard.type("al")
    expect(box).to_have_value("Half")

    card(page, "Other").click()
    expect(box).to_have_value("")
    page.go_back()
    expect(box).to_have_value("Half")
    page.reload()
    expect(box).to_have_value("Half")


def test_a_refused_reply_is_kept(rig, visit):
    rig.configure("limits.max_message_bytes = 10\n[bots.ada]")
    page = visit(f"card={rig.person(cards.add, 'One').id}")
    page.get_by_label("Reply").fill("Rather too long")
    button(page, "Send").click()
    expect(page.locator("#toasts")).to_contain_text("max_message_bytes")
    expect(page.get_by_label("Reply")).to_have_value("Rather too long")


def test_new_work_is_started_cancelled_retried_renamed_and_removed(rig, visit):
    page = visit()
    button(page, "New in In progress").click()
    page.get_by_label("Title").fill("One")
    page.get_by_label("Start it with").select_option("bob")
    button(page, "Create").click()
    button(page, "Cancel work").click()
    button(page, "Retry").click()
    expect(card(page, "One")).to_contain_text("Queued")
    assert [(one.to_bot, one.status) for one in rig.show("t1").messages] == [
        ("bob", "cancelled"),
        ("bob", "pending"),
    ]
    page.get_by_label("More actions").click()
    page.locator("#rename").get_by_label("Title").fill("Two")
    page.keyboard.press("Enter")
    expect(page.locator(".card .title")).to_have_text("Two")
    page.get_by_label("Open the full thread").click()
    expect(page.locator(".panel.full")).to_be_visible()
    page.get_by_label("More actions").click()
    button(page, "Remove from the board").click()
    expect(page.locator("#confirm")).to_contain_text("It cancels the work of bob.")
    button(page.locator("#confirm"), "Remove from the board").click()
    expect(page.locator(".card, .panel")).to_have_count(0)
    assert rig.show("t1").state == "cancelled"


def test_questions_are_answered_by_a_choice_or_in_words(rig, visit):
    rig.person(threads.thread, "started", "a", "Deploy")
    ada = rig.agent("ada", thread="a")
    first = ada(questions.question, "Where to?", ["Staging", "Live"])
    page = visit()
    expect(card(page, "Deploy")).to_contain_text("Waiting on you")
    card(page, "Deploy").get_by_text("Where to?").click()
    button(page, "Live").click()
    assert rig.until(lambda: ada(questions.decision, first.id).answer) == "Live"

    second = ada(questions.question, "When?")
    page.locator(".dock", has_text="When?").get_by_label("Reply").fill("At noon")
    button(page, "Answer").click()
    expect(page.locator(".said").last).to_contain_text("At noon")
    assert ada(questions.decision, second.id).answer == "At noon"


def test_a_plan_is_commented_on_and_its_versions_are_kept(rig, visit):
    rig.person(threads.thread, "started", "a", "Deploy")
    ada = rig.agent("ada", thread="a")
    first = ada(questions.review, "# Plan\n\n1. Drop the table\n2. Hope\n\nSoon")
    page = visit("card=a")
    page.get_by_text("Drop the table").click()
    page.keyboard.type("Back it up first")
    page.reload()
    page.get_by_text("Soon").dblclick(position={"x": 8, "y": 8})
    page.keyboard.type("When?")
    page.get_by_label("Reply").fill("Nearly")
    button(page, "Request changes").click()
    assert rig.until(lambda: ada(questions.decision, first.id).feedback) == (
        "Nearly\n\n> Drop the table\n\nBack it up first\n\n> Soon\n\nWhen?"
    )

    second = ada(questions.review, "# Plan\n\n1. Back up")
    expect(page.locator(".review")).to_contain_text("version 2")
    button(page, "Approve").click()
    assert rig.until(lambda: ada(questions.decision, second.id).answer) == "Approve"
    page.get_by_text("Version 1").click()
    expect(page.get_by_text("Hope")).to_be_visible()


def test_a_staged_card_is_edited_sent_back_stopped_split_and_reopened(rig, visit):
    task = rig.configure(STAGED).person(cards.add, "One", "Please", board="app").id
    rig.person(stage_actions.advance, task)
    answer(rig, task, REFINED)
    page = visit(f"card={task}")
    panel = page.locator(".panel")
    expect(page.locator(".brief .prose")).to_have_text(["Please", "The problem", "☐ Mend it"])
    page.get_by_role("link", name="History").click()
    expect(page.locator(".receipt")).to_have_text(rig.show(task).runs[0].receipt)
    page.get_by_role("link", name="Overview").click()

    panel.get_by_label("Reply").fill("Smaller")
    panel.get_by_label("Edit scope").click()
    panel.get_by_label("Scope", exact=True).fill("- [ ] Less")
    button(panel, "Approve").click()
    expect(page.locator("#toasts")).to_contain_text("Save or discard")
    button(page.locator("#brief-scope"), "Save").click()
    expect(page.locator("#brief-scope .prose")).to_have_text("☐ Less")
    button(panel, "Send back to refine").click()
    button(panel, "Stop").click()
    expect(button(panel, "Continue")).to_be_visible()
    assert (rig.show(task).messages[-1].body, rig.show(task).state) == ("Smaller", "cancelled")

    page.get_by_label("More actions").click()
    button(panel, "Split into smaller cards").click()
    answer(rig, task, "## Left\nA\n## Right\nB")
    expect(card(page, "Left")).to_be_attached()
    panel.get_by_label("Move to").select_option(label="Done")
    button(panel, "Reopen").click()
    expect(titles(page, "Approved")).to_have_text(["One"])


def test_a_daemon_shows_a_live_log_and_saves_a_persona(rig, visit):
    rig.configure("""
        # A comment
        bots.coder.agent = "claude"
        bots.slow.command = ["sh", "-c", "echo '<one>'; cat ../go >&2; echo two"]
        boards.app = { workflow = "staged", bot = "coder" }
    """)
    os.mkfifo(go := rig.folder / "go")
    rig.serve()
    task = rig.person(messages.send, "slow", "Go").task
    page = visit(f"board=app&card={task}", link=sign_in_link(rig.home))
    expect(page.locator(".log")).to_have_text("<one>")
    go.write_text("between")
    expect(page.locator(".log")).to_contain_text("two")
    expect(page.locator(".log .stderr")).to_have_text("between")

    page.get_by_label("Close").click()
    page.get_by_label("Persona of In progress").click()
    column(page, "In progress").get_by_label("Persona", exact=True).fill('A "careful"\nengineer')
    button(page, "Save persona").click()
    expect(page.get_by_label("Persona of In progress")).to_have_text('A "careful" engineer')
    assert "# A comment" in rig.home.config.read_text()


def test_a_card_that_is_only_a_question_says_it_once(rig, visit):
    rig.agent("ada")(questions.question, "Where to?")
    face = card(visit(), "Where to?")
    expect(face).to_contain_text("Waiting on you")
    expect(face.get_by_text("Where to?")).to_have_count(1)
