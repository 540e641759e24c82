"""What is asked stays beside the reply box, and typed words are sent or kept."""

import pytest
from playwright.sync_api import expect

from bus.board import cards, questions, stage_actions, threads
from bus.work import messages
from tests.adapters.markdown.sample import sample
from tests.adapters.markdown.test_folder import Files
from tests.adapters.web.serving import button, card
from tests.asking import Run, command
from tests.staged_board import Board

LONG = "A paragraph.\n\n" * 80


@pytest.fixture
def ada(rig, site):
    rig.person(threads.thread, "started", "a", "Deploy")
    return rig.agent("ada", thread="a")


@pytest.mark.parametrize("width", [390, 1400])
def test_a_question_and_an_answer_are_seen_under_a_long_conversation(rig, site, visit, width):
    rig.configure('[bots.coder]\nagent = "claude"')
    run = Run(rig, LONG)
    page = visit(f"card={run.job.task}", width=width)
    asked = run.agent(questions.question, "Where to?")
    expect(page.locator(".dock").get_by_text("Where to?")).to_be_in_viewport()
    page.get_by_label("Reply").fill("Live")
    page.keyboard.press("Control+Enter")
    assert run.agent.block(questions.await_decision, asked.id).answer == "Live"
    expect(page.locator(".said.mine").last.get_by_text("Live")).to_be_in_viewport()
    assert len(run.end(text=f"Deployed.\n\n{LONG}").messages) == 1
    expect(page.locator(".panel").get_by_text("Deployed.")).to_be_in_viewport()


def test_the_answer_button_stays_above_a_phones_keyboard(ada, visit):
    ada(questions.question, LONG, [f"The way that is number {n} of four" for n in range(4)])
    page = visit("card=a", width=390)
    page.set_viewport_size({"width": 390, "height": 400})
    page.get_by_label("Reply").fill("Neither")
    expect(button(page, "Answer")).to_be_in_viewport(ratio=1)


def test_an_answer_does_not_move_a_reader_but_is_announced(rig, visit):
    task = rig.person(messages.send, "ada", LONG).task
    rig.person(messages.send, "ada", "And this", task=task)
    page = visit(f"card={task}")
    expect(page.locator("#message-2")).to_be_in_viewport()
    page.locator("#story").evaluate(
        "story => new Promise((done) => { story.onscroll = done; story.scrollTop = 0; })"
    )
    rig.agent("ada")(messages.reply, 1, "Here it is")
    button(page, "New below").click()
    expect(page.locator("#message-1-answer")).to_be_in_viewport()
    expect(button(page, "New below")).to_be_hidden()


def test_words_go_with_a_choice_and_outlast_a_failed_call_and_anothers_answer(rig, ada, visit):
    first = ada(questions.question, "Where to?", ["Staging", "Live"])
    second = ada(questions.question, "When?")
    page = visit("card=a")
    box = page.get_by_label("Reply")
    box.fill("But slowly")
    page.route("**/decide", lambda call: call.abort(), times=1)
    button(page, "Live").click()
    expect(page.locator("#toasts")).to_contain_text("did not answer")
    page.reload()
    button(page, "Live").click()
    expect(page.locator(".said.mine")).to_contain_text("But slowly")
    expect(box).to_have_value("")
    assert ada(questions.decision, first.id).feedback == "But slowly"

    box.fill("At noon")
    rig.person(questions.decide, second.id, "Now")
    expect(page.locator(".asked")).to_have_count(0)
    expect(box).to_have_value("At noon")


def test_words_that_a_choice_cannot_take_are_kept_or_sent_as_a_message(rig, site, visit):
    rig.configure('[bots.coder]\nagent = "claude"')
    run = Run(rig, "Test it")
    run.ask(command("make"))
    page = visit(f"card={run.job.task}")
    expect(page.locator(".purpose")).to_contain_text("Your words go with Deny.")
    page.get_by_label("Reply").fill("Then lint")
    button(page.locator(".dock"), "Allow once").click()
    run.agent(questions.question, "Which?")
    expect(page.locator(".asked")).to_contain_text("Which?")
    button(page, "Send as a message instead").click()
    expect(page.locator("#message-2")).to_contain_text("Then lint")
    expect(page.locator(".asked")).to_contain_text("Which?")


def test_the_gate_button_on_a_card_takes_the_typed_feedback(rig, site, visit):
    task = Board(rig).card_in("Approved")
    page = visit(f"card={task}")
    page.get_by_label("Reply").fill("In blue")
    button(card(page, "Greet"), "Develop").click()
    expect(page.get_by_label("Reply")).to_have_value("")
    assert rig.show(task).messages[-1].body == "In blue"


def test_a_half_typed_rename_outlasts_a_reload(rig, visit):
    page = visit(f"card={rig.person(cards.add, 'One').id}")
    page.get_by_label("More actions").click()
    page.locator("#rename").get_by_label("Title").fill("Tw")
    page.reload()
    expect(page.locator("#rename").get_by_label("Title")).to_be_visible()
    expect(page.locator("#rename").get_by_label("Title")).to_have_value("Tw")


def test_a_long_plan_quotes_a_line_and_its_comments_outlast_the_review(rig, ada, visit):
    review = ada(questions.review, "Drop it\n" + "Then go on\n" * 5000)
    page = visit("card=a")
    page.locator(".review .plain").click(position={"x": 30, "y": 16})
    page.keyboard.type("Why?")
    button(page, "Cancel the review").click()
    button(page, "Go back").click()
    rig.person(questions.decide, review.id, "Approve")
    expect(page.get_by_label("Reply")).to_have_value("> Drop it\n\nWhy?")


def test_a_stopped_card_with_no_scope_offers_only_what_works(rig, site, visit):
    board = Board(rig)
    board.advance(task := board.card_in("Approved"))
    rig.person(stage_actions.edit, task, scope="")
    page = visit(f"card={task}")
    button(page.locator(".dock"), "Approve").click()
    expect(page.locator("#toasts")).to_contain_text("The scope is empty")
    expect(button(page, "Retry")).to_have_count(0)
    expect(button(page, "Send back to refine")).to_be_visible()


def test_the_panel_tells_of_its_task_file(rig, site, visit):
    files = Files(rig, sample())
    whole = files.file().read_text()
    page = visit("card=t1")
    files.file().write_text("")
    files.sync()
    expect(page.locator("#file-problem")).to_contain_text("TASK-001.md")
    files.file().write_text(whole)
    files.sync()
    expect(page.locator("#file-problem")).to_have_count(0)

    rig.person(cards.rename, "Ours", "t1")
    files.edit(files.read()["title"], "Theirs")
    files.sync()
    expect(page.locator("#clashes pre")).to_have_text("Theirs")
    expect(page.locator("#clashes")).to_be_in_viewport()
    page.get_by_label("More actions").click()
    button(page, "Remove from the board").click()
    expect(page.locator("#confirm")).to_contain_text("Its task file in tasks is deleted.")
