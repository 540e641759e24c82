from playwright.sync_api import expect

from bus.board import questions
from tests.asking import Run, command, edit


def test_a_request_is_allowed_only_where_all_of_it_shows(rig, visit):
    rig.configure('[bots.coder]\nagent = "claude"\nconcurrency = 2')
    short, long = Run(rig, "Test it"), Run(rig, "Edit it")
    short.ask(request := command("echo '<b>*a*</b>' \u202e"))
    long.ask(change := edit("/srv/app/a.py", detail="+ a line\n" * 40 + "+ the end"))
    page = visit()
    card = page.locator(f"#card-{short.job.task}")
    expect(card.locator("pre")).to_have_text("Run: echo '<b>*a*</b>' <U+202E>")
    expect(page.get_by_role("button", name="Allow once")).to_have_count(1)
    card.get_by_role("button", name="Allow once").click()
    expect(card.locator("pre")).to_have_count(0)
    assert short.ask(request).allowed

    page.locator(f"#title-{long.job.task}").click()
    form = page.locator(".dock")
    expect(form).to_contain_text("+ the end")
    expect(form).to_contain_text(
        "Edit(//srv/app/a.py) Always saves that in bots.coder.allowed_tools"
    )
    form.get_by_label("Reply").fill("Edit b.py")
    form.get_by_role("button", name="Deny").click()
    rig.until(lambda: not rig.person(questions.decisions))
    assert long.ask(change).reason.endswith("Edit b.py")
    expect(page.locator("#conversation")).to_contain_text("Edit: /srv/app/a.py")
