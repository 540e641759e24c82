import os
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.adapters.web.serving import Site
from tests.fakes.agents import give_up
from tests.rig import PATIENCE

expect.set_options(timeout=PATIENCE * 500)

CHROMIUM = "chromium", "chromium", None
FIREFOX = "firefox", "firefox-esr", "moz-firefox"  # a stock Firefox, over WebDriver BiDi
IN_FIREFOX = os.environ.get("CROSSBUS_BROWSER") == "firefox"

# The page holds a new control by an animation, which a test can finish at once, or pause.
HOLDS = """
const animate = Element.prototype.animate;
Element.prototype.animate = function (...given) { animate.apply(this, given).%s(); };
"""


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
