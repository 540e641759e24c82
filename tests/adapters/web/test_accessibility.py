"""axe-core finds nothing serious on any page, light or dark."""

import pytest
from playwright.sync_api import expect

from bus.board import questions, threads
from bus.core import deliveries
from bus.work import messages
from tests.adapters.web.serving import button
from tests.asking import Run, command
from tests.bus.work.test_logs import line, write
from tests.changed_branch import Branch
from tests.fakes.agents import TOOLS, give_up
from tests.staged_board import Board

AXE = TOOLS / "axe/node_modules/axe-core/axe.min.js"
SERIOUS = """async () => (await axe.run({ resultTypes: ["violations"] })).violations
  .filter(({ impact }) => ["serious", "critical"].includes(impact))
  .flatMap(({ id, nodes }) => nodes.map((node) => `${id} at ${node.target}: ${node.failureSummary}`))
"""
CODE = "# Greets.\ndef greet(name):\n    return 'Hello, ' + name * 2\n"
PROSE = f"See [the notes](notes) and `app.py`.\n\n    {'wide ' * 80}\n\n|{'wide' * 80}|\n|-|"


@pytest.fixture
def audit():
    """Checks a page as it stands, and fails the test at its end with all that was found."""
    if not AXE.exists():
        give_up("axe-core is not installed: run .ci/agents")
    found = {}

    def audit(page):
        page.evaluate(AXE.read_text())
        for scheme in ("light", "dark"):
            page.emulate_media(color_scheme=scheme)
            for finding in page.evaluate(SERIOUS):
                found.setdefault(finding, f"{page.url} ({scheme}): {finding}")

    yield audit
    assert not found, "\n".join(found.values())


@pytest.fixture
def busy(rig, site):
    """Fills the bus with one of each thing that needs a person. Returns a card with every tab."""
    board = Board(rig, '[bots.ada]\n[bots.runner]\nagent = "claude"')
    board.card_in("Scoped")
    run = Run(rig, PROSE, "runner")
    write(run.agent, line("text", "Looking"), line("tool", "Bash: make"))
    run.ask(command("make test"))
    Branch(rig, run.job.task, {"app.py": CODE}).commit({"app.py": CODE.replace("e", "E", 1)})
    rig.agent("ada")(questions.question, "Where to?", ["Staging", "Live"])
    rig.agent("ada")(questions.review, f"# Plan\n\n{PROSE}")
    rig.person(threads.thread, "waiting", "a", "Tidy", message="Run rm?", source="codex")
    rig.person(threads.thread, "failed", "b", "Deploy", message="It broke")
    rig.person(messages.send, "ada", "Count")
    letter = rig.system(deliveries.enqueue, channel="webhook", lane="ada/1", kind="answered")
    rig.system(deliveries.mark_failed, letter, "refused", final=True)
    return run.job.task


def test_the_board_and_the_panel(busy, visit, audit):
    audit(page := visit())
    page.locator("[data-new]").first.click()
    audit(page)
    for query in ("card=t1", *(f"card={busy}&tab={tab}" for tab in ("", "changes", "history"))):
        audit(page := visit(query, width=700))
    button(page, "Cancel work").click()
    expect(page.locator("#confirm")).to_be_visible()
    audit(page)


def test_the_other_pages(busy, visit, audit):
    page = visit(width=390)
    page.locator("#needs-count").click()
    expect(page.locator(".need.open")).to_be_visible()
    for item in page.locator(".need").all():
        item.locator(".heading").click()
        expect(item).to_contain_class("open")
        audit(page)
    page.locator("#health").click()
    expect(button(page, "Replay")).to_be_visible()
    audit(page)
    page.context.clear_cookies()
    page.reload()
    expect(page.get_by_text("Sign in to Crossbus")).to_be_visible()
    audit(page)
