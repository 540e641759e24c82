"""A card goes from Backlog to Done: a real repository, Chromium, and the real Copilot CLI."""

from pathlib import Path

from playwright.sync_api import expect

from tests.adapters.web.conftest import browser as browser
from tests.adapters.web.serving import button, card, titles
from tests.fakes import agents
from tests.fakes.model import calls, in_turn
from tests.fakes.model import model as model
from tests.fakes.model_apis import Call
from tests.rig import PATIENCE, eventually
from tests.staged_board import git, repository

SETTINGS = """
[bots.coder]
agent = "copilot"
retry_delay = 0

[boards.app]
path = "../app"
workflow = "staged"
bot = "coder"
worktree = true

[boards.app.stages.refine]
persona = "You are the analyst."
model = "thinker"

[boards.app.stages.develop]
persona = "You are the builder."
model = "maker"
verify = ["sh", "-c", "grep -q Hello hello.txt || { echo The greeting is missing; exit 1; }"]

[boards.app.stages.validate]
persona = "You are the inspector."
model = "checker"
tools = ["shell(cat:*)"]
denied_tools = ["write"]
"""
PERSONAS = {"thinker": "the analyst", "maker": "the builder", "checker": "the inspector"}
REFINEMENT = "## Refined\nVisitors see a greeting.\n\n## Scope\n- [ ] Write hello.txt"
TITLE = "Greet visitors"


def stages(worktree):
    """The model's part. Refine and validate each try an edit too, which must be denied."""
    hello = str(worktree / "hello.txt")
    stray = Call("create", {"path": str(worktree / "stray.txt"), "file_text": "Not mine to write"})
    first = calls("create", {"path": hello, "file_text": "Helo\n"}, lambda _: "Wrote hello.txt.")
    mend = calls(
        "edit", {"path": hello, "old_str": "Helo", "new_str": "Hello"}, lambda _: "Mended."
    )
    scripts = {
        "thinker": in_turn(stray, REFINEMENT),
        "maker": lambda request: mend if "The greeting is missing" in request.prompt else first,
        "checker": in_turn(
            stray,
            Call("bash", {"command": "cat hello.txt", "description": "Read it"}),
            Call("verdict", {"result": "pass", "findings": "It greets."}),
            "All criteria are met.",
        ),
    }
    return lambda request: scripts[request.model]


def test_a_card_goes_from_backlog_to_done(rig, model, browser):
    project = repository(rig.folder / "app")
    worktree = rig.home.path / "worktrees/t1"
    model.script = stages(worktree)
    rig.configure(SETTINGS).serve(agents.environment("copilot", home=rig.folder / "u", model=model))

    with browser.new_context(viewport={"width": 2400, "height": 900}) as context:
        page = context.new_page()
        page.goto(f"{rig.run('open', '--print').stdout.strip()}&board=app")
        rig.run("add", TITLE, "--body", "Say hello to whoever comes.", cwd=project)

        def press(name, arrives_in):
            button(card(page, TITLE), name).click()
            expect(titles(page, arrives_in)).to_have_text([TITLE], timeout=PATIENCE * 1000)

        press("Accept", "Scoped")
        titles(page, "Scoped").click()
        expect(page.locator("#brief-scope .prose")).to_contain_text("Write hello.txt")
        press("Approve", "Approved")
        assert {request.model for request in model.requests} == {"thinker"}
        press("Develop", "Validation")
        press("Validate", "Validation")
        expect(card(page, TITLE)).to_contain_text("judge it yourself", timeout=PATIENCE * 1000)
        assert not (project / "hello.txt").exists()
        button(page.locator(".panel"), "Merge into main").click()
        button(page.locator("#confirm"), "Merge into main").click()
        expect(titles(page, "Done")).to_have_text([TITLE], timeout=PATIENCE * 1000)
        page.get_by_role("link", name="History").click()
        expect(page.locator("#runs")).to_contain_text("verdict: pass")

    done = rig.show("t1")
    assert [(run.stage, run.outcome) for run in sorted(done.runs, key=lambda run: run.id)] == [
        ("refine", "answered"),
        ("develop", "unverified"),
        ("develop", "answered"),
        ("validate", "answered"),
    ]

    # The work was done on the card's own branch, and merged.
    assert Path(done.worktree) == worktree
    assert git(worktree, "branch", "--show-current") == done.branch
    assert (project / "hello.txt").read_text() == "Hello\n"
    assert git(project, "status", "--porcelain") == "?? .kanban-pilot/"
    [file] = (project / ".kanban-pilot/tasks").glob("*.md")
    eventually(lambda: "state: done" in file.read_text())

    last = {request.model: request for request in model.requests}
    for name, request in last.items():
        system = "\n".join(text for role, text in request.messages if role == "system")
        assert [persona for persona in PERSONAS.values() if persona in system] == [PERSONAS[name]]
    assert "rejected" in last["thinker"].results[0]
    assert "denied" in last["checker"].results[0]
    assert "Hello" in last["checker"].results[1]
    assert "- [ ] Write hello.txt" in last["maker"].prompt

    # One session: the last request holds what the model itself said in each earlier run.
    said = [text for role, text in last["checker"].messages if role == "assistant"]
    assert said == [REFINEMENT, "Wrote hello.txt.", "Mended."]
