"""A rule never allows more than it seems to."""

from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bus.base import tool_rules
from bus.base.agents import CLAUDE, CODEX, GEMINI
from bus.base.permissions import PermissionRequest
from bus.base.text import visible
from tests.asking import command, edit

CWD, HOME = Path("/srv/app"), Path("/srv/bus")
shell_text = st.text("ab *()\\:;&|$'\"\n?[],", min_size=1, max_size=8).map(str.strip).filter(bool)


def allows(request, *rules, cwd=CWD):
    return tool_rules.allows(rules, request, cwd, HOME)


@pytest.mark.parametrize(
    "rule", ["Bash(git *)", "Bash(git:*)", "shell(git:*)", "run_shell_command(git)"]
)
def test_a_wildcard_covers_one_plain_command(rule):
    for text in ("git", "git log -3", "git commit -m 'a; $b' 2>&1", "git add . && git status"):
        assert allows(command(text), rule), text
    for text in (
        *("gitk", "git a && rm b", "git a; rm b", "git a | sh", "git a\nrm b", "git a & rm b"),
        *("git $(rm b)", 'git "`rm b`"', "git log > b", "git <(rm b)", "X=1 git a", "git 'a"),
        *("git a #'\nrm b #'", "git \\'; rm b; git \\'", "git 2>&1b", ";", ""),
    ):
        assert not allows(command(text), rule), text


@pytest.mark.parametrize(
    "text",
    [
        "git push",
        "ls && git  push -f",
        "A=1 sudo /bin/git push",
        "sh -c 'git push'",
        "a $(git push)",
    ],
)
def test_a_denying_rule_finds_its_command_inside_another(text):
    assert tool_rules.denies(["Bash(git push *)"], command(text), CWD)
    assert not tool_rules.denies(["Bash(git pull *)", "Edit"], command(text), CWD)


@given(shell_text, shell_text)
def test_the_narrowest_rule_covers_its_command_and_no_other(text, other):
    (rule,) = tool_rules.narrowest(command(text), CWD)
    assert allows(command(text), rule)
    if allows(command(other), rule):  # only the same again, as in `a; a`
        assert not other.replace(text, "").strip(";&| \n")
    handed, _ = tool_rules.for_program([rule], [], CLAUDE.writing_tools)
    assert not (handed and set(text) & set("*()\\\n"))
    assert tool_rules.for_program([rule], [], GEMINI.writing_tools) == ([], [])


@given(*[st.text("ab*?[]()\\ ", min_size=1, max_size=4)] * 2)
def test_the_narrowest_rule_covers_its_file_and_no_other(name, other):
    rules = tool_rules.narrowest(edit(CWD / name), CWD)
    assert allows(edit(CWD / other), *rules) == (name == other)


def test_a_program_allows_nothing_by_itself_that_only_the_bus_would_deny():
    own, common = ["run_shell_command(git)"], ["Bash(git push *)"]
    assert tool_rules.for_program(own, own, GEMINI.writing_tools) == (own, own)
    assert tool_rules.for_program(own, common, GEMINI.writing_tools) == ([], [])
    assert tool_rules.for_program(own, common, CODEX.writing_tools) == (own, common)


@pytest.mark.parametrize(
    ("rule", "glob"),
    [
        ("Read", "/**"),
        ("Read(.env)", "/srv/app/**/.env"),
        ("Read(./keys/)", "/srv/app/keys/**"),
        ("Read(../other/*.pem)", "/srv/other/*.pem"),
        ("Read(//srv/a,{b})", "/srv/a*b*"),
    ],
)
def test_a_denied_read_becomes_globs_that_cover_no_less(rule, glob):
    assert glob in tool_rules.denied_reads([rule], CWD)
    assert not tool_rules.denied_reads([rule.replace("Read", "Edit")], CWD)


def test_paths_are_matched_where_they_really_lead(tmp_path):
    (tmp_path / "src").mkdir()
    (tmp_path / "src/out").symlink_to(tmp_path / "other")
    for path, allowed in {"src/a/b.py": True, "src/../b.py": False, "src/out/b.py": False}.items():
        assert allows(edit(tmp_path / path), "Edit(src/**/*.py)", cwd=tmp_path) == allowed
    assert not allows(edit(CWD / "src/a", CWD / "b"), "Edit(src/**)")
    assert not allows(edit(), "Edit(**)")
    for rule in ("Edit(src/out/**)", "Edit(other)", "Edit(*.py)"):
        assert tool_rules.denies([rule], edit(tmp_path / "src/out/b.py"), tmp_path)


@pytest.mark.parametrize(
    "path",
    [CWD / ".git/config", CWD / "a/.Claude/settings.json", CWD / ".mcp.json", HOME / "bus.toml"],
)
def test_settings_and_hooks_are_covered_only_by_a_rule_for_that_very_file(path):
    assert not allows(edit(path), "Edit", "Edit(//srv/**)")
    assert allows(edit(path), *tool_rules.narrowest(edit(path), CWD))
    assert allows(edit(CWD / ".gitignore"), "Edit")


def test_hosts_and_other_tools():
    def fetch(url):
        return PermissionRequest("1", "web_fetch", "fetch", (url,))

    def use(tool):
        return PermissionRequest("1", tool, "other")

    (rule,) = tool_rules.narrowest(fetch("https://Docs.example/a"), CWD)
    assert rule == "WebFetch(domain:docs.example)"
    assert allows(fetch("https://docs.example:8443/b"), rule)
    for url in ("https://docs.example.org", "https://docs.example@b.example", "docs.example"):
        assert not allows(fetch(url), rule)
    assert allows(use("mcp__docs__find"), "mcp__docs")
    assert not allows(use("mcp__docs2__find"), "mcp__docs", "Bash")
    for tool in ("Bash", "shell", "a tool", "*"):
        assert tool_rules.narrowest(use(tool), CWD) == []


@given(st.text())
def test_visible_text_hides_nothing(text):
    assert all(one.isprintable() or one in "\t\n" for one in visible(text))
    assert visible(f"{text}\u202e\u3164").endswith("<U+202E><U+3164>")
