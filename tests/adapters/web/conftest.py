import os
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from bus.board import questions, threads
from bus.core import deliveries
from bus.work import messages
from tests.adapters.web.serving import Site
from tests.asking import Run, command
from tests.bus.work.test_logs import line, write
from tests.changed_branch import Branch
from tests.fakes.agents import TOOLS, give_up
from tests.rig import PATIENCE
from tests.staged_board import Board

expect.set_options(timeout=PATIENCE * 500)

CHROMIUM = "chromium", "chromium", None
FIREFOX = "firefox", "firefox-esr", "moz-firefox"  # a stock Firefox, over WebDriver BiDi
IN_FIREFOX = os.environ.get("CROSSBUS_BROWSER") == "firefox"

# The page holds a new control by an animation, which a test can finish at once, or pause.
HOLDS = """
const animate = Element.prototype.animate;
Element.prototype.animate = function (...given) { animate.apply(this, given).%s(); };
"""
AXE = TOOLS / "axe/node_modules/axe-core/axe.min.js"
SERIOUS = """async () => (await axe.run({ resultTypes: ["violations"] })).violations
  .filter(({ impact }) => ["serious", "critical"].includes(impact))
  .flatMap(({ id, nodes }) => nodes.map((node) => `${id} at ${node.target}: ${node.failureSummary}`))
"""
CODE = "# Greets.\ndef greet(name):\n    return 'Hello, ' + name * 2\n"
PROSE = f"See [the notes](notes) and `app.py`.\n\n    {'wide ' * 80}\n\n|{'wide' * 80}|\n|-|"


# Playwright keeps an event loop running in this thread, so it must not outlive the module.
@pytest.fixture(scope="module")
def browser():
    engine, name, channel = FIREFOX if IN_FIREFOX else CHROMIUM
    if not (program := shutil.which(name)):
        give_up(f"{name} is missing.")
    with (
        sync_playwright() as playwright,
        playwright[engine].launch(executable_path=program, channel=channel) as one,
    ):
        yield one


@pytest.fixture
def site(rig, monkeypatch):
    monkeypatch.setenv("BUS_WEB__PORT", "0")
    with Site(rig.configure("[bots.ada]\n[bots.bob]\n")) as site:
        yield site


@pytest.fixture
def visit(browser, site):
    """Opens a signed-in page, and fails the test on a script error or a request to another site."""
    contexts, faults = [], []

    def visit(query="", *, width=1400, link=None, holds="finish", **options):
        link = link or site.start().link
        contexts.append(browser.new_context(viewport={"width": width, "height": 800}, **options))
        page = contexts[-1].new_page()
        page.add_init_script(HOLDS % holds)
        ours = link.partition("#")[0], "blob:"
        page.on("pageerror", lambda error: faults.append(error))
        page.on("request", lambda sent: sent.url.startswith(ours) or faults.append(sent.url))
        page.on(
            "console", lambda line: "Content Security" in line.text and faults.append(line.text)
        )
        page.goto(f"{link}&{query}")
        page.locator("#app").wait_for()
        return page

    yield visit
    for context in contexts:
        context.close()
    assert not faults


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
