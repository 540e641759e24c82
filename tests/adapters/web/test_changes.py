import html
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from playwright.sync_api import expect

from adapters.web import changes, highlighting, hunks
from bus.base.text import visible
from bus.work import messages
from tests.adapters.web.serving import button
from tests.changed_branch import POEM, Branch
from tests.staged_board import Board

CODE = "def greet(name):\n    return 'Hello, ' + name\n"


@pytest.fixture
def work(rig, site):
    work = Branch(rig, rig.person(messages.send, "ada", "Rhyme").task, {"app.py": CODE})
    work.commit({"app.py": CODE.replace("Hello", "Hi"), "poem.txt": POEM.replace("e 20", "e XX")})
    return work


def line(page, text):
    return page.locator(".line", has_text=text)


def comment(page, text, words):
    line(page, text).click()
    page.keyboard.type(words)


def test_comments_outlast_a_reload_and_a_moving_branch_and_are_all_sent(rig, work, visit):
    page = visit(f"card={work.task}")
    page.get_by_role("link", name="Changes").click()
    expect(page.locator(".line.added .w").first).to_have_text("Hi")
    expect(page.locator(".line .k").first).to_have_text("def")
    expect(line(page, "line 10")).to_be_hidden()
    page.locator(".lines").first.focus()
    for key in ("ArrowDown", "ArrowDown", "Enter", *"Keep", "Escape"):
        page.keyboard.press(key)
    comment(page, "line XX", "Why")
    page.reload()
    expect(page.locator(".line.removed + .remark textarea")).to_have_value("Keep")
    line(page, "line XX").click()
    page.keyboard.press("End")
    before = work.diff().head
    work.commit({"poem.txt": "title\n" + POEM.replace("e 20", "e XX")})
    expect(page.locator("#stray pre")).to_have_text("line XX")
    page.keyboard.type(" so?")
    expect(page.locator(".line + .remark textarea")).to_have_value("Keep")
    page.get_by_label("Reply").fill("Nearly.")
    page.locator("#request-changes button").click()
    expect(page.locator("#conversation")).to_contain_text("Nearly.")
    assert rig.show(work.task).messages[-1].body.split("\n\n")[2:] == [
        f"`app.py`, removed line 2 as of commit {before[:12]}:\n"
        "```\n    return 'Hello, ' + name\n```\nKeep",
        f"`poem.txt`, line 20 as of commit {before[:12]}:\n```\nline XX\n```\nWhy so?",
    ]
    work.commit({"app.py": CODE.replace("Hello", "Hey")})
    page.get_by_role("link", name="Changes").click()
    expect(page.locator(".file:has(.unreviewed) .path")).to_have_text("app.py")
    expect(page.locator(".remark")).to_have_count(0)
    page.get_by_role("link", name="Since last review").click()
    expect(page.locator(".line.removed")).to_have_text(["    return 'Hi, ' + name"])


def test_the_validation_gate_opens_on_the_changes_and_works_on_a_phone(rig, site, visit):
    board = Board(rig)
    id = board.card_in("Validation")
    Branch(rig, id).commit({"hello.txt": "word " * 200})
    page = visit(f"card={id}", width=390, has_touch=True)
    expect(button(page.locator(".panel"), "Validate")).to_be_visible()
    line(page, "word").tap()
    page.keyboard.type("Shorter")
    assert page.locator("#changes-tab").evaluate("tab => tab.scrollWidth <= tab.clientWidth")
    page.locator("#request-changes button").tap()
    expect(page.locator("#conversation")).to_contain_text("Shorter")
    assert rig.show(id).stage == "develop"


def test_names_and_contents_stay_text(rig, work, visit):
    trap = "<img src=x onerror=alert(1)>\u202e"
    work.commit({f"{trap}\r\n.html": f"{trap}\x1b\r\n".encode() + b"\xff"})
    page = visit(f"card={work.task}&tab=changes")
    file = page.locator(".file").first
    expect(file.locator(".path")).to_have_text(f"{visible(trap)}<U+000D><U+000A>.html")
    expect(file.locator(".line")).to_have_text([f"{visible(trap)}<U+001B>", "\\xff"])
    expect(page.locator(".panel img")).to_have_count(0)


def test_many_files_and_huge_ones_load_only_what_is_opened(rig, work, visit):
    many = {f"src/{number}.py": f"x = {number}\n" for number in range(changes.MOST_OPEN)}
    work.commit(many | {"a.min.js": "x=1;" * 10**6, "big.txt": "row\n" * (changes.PAGE + 5)})
    page = visit(f"card={work.task}&tab=changes")
    expect(page.locator(".file")).to_have_count(changes.MOST_OPEN + 4)
    expect(page.locator(".line")).to_have_count(0)
    page.locator(".file > summary", has_text="big.txt").click()
    expect(page.locator(".line")).to_have_count(changes.PAGE)
    button(page, "Show more lines").click()
    expect(page.locator(".line")).to_have_count(changes.PAGE + 5)
    page.locator(".file > summary", has_text="a.min.js").click()
    expect(page.locator("[data-ending]")).to_have_attribute("data-ending", re.compile("4,000,000"))


TEXTS = st.lists(st.text("ab \t'\"<&#\r\x0c\ufeff\u2028é", max_size=12), max_size=6)


@given(TEXTS, TEXTS, st.sampled_from(["a.py", "a.html", "a.md", "Makefile", "unknown"]))
def test_highlighting_keeps_every_lines_text_and_number(old, new, path):
    rows = ["@@ -1 +1 @@", *(f"-{text}" for text in old), *(f"+{text}" for text in new)]
    lines = list(hunks.parse("\n".join(rows).encode()))
    highlighting.highlight(path, lines)
    shown = [html.unescape(re.sub("</?span.*?>", "", one.html)) or one.text for one in lines]
    assert shown == [visible(text.removesuffix("\r")) for text in old + new]
    assert [one.new for one in lines] == [None] * len(old) + [*range(1, len(new) + 1)]
