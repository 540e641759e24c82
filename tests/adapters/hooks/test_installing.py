import json
import os
import subprocess
import tomllib
from importlib import import_module

import pytest
from hypothesis import given
from hypothesis import strategies as st

from adapters.hooks import claude, codex, gemini
from adapters.hooks.installing import SKILL
from adapters.mcp.tools import NAMES
from bus.base import jsonc
from bus.base.agents import HOOKS
from bus.errors import ConfigError
from tests.fakes.agents import write

THEIR_HOOK = {"matcher": "", "hooks": [{"type": "command", "command": "notify-send done"}]}
THEIRS = {
    ".claude/settings.json": json.dumps(
        {"hooks": {"Stop": [THEIR_HOOK]}, "permissions": {"allow": ["Read"]}, "é": 1.0}, indent=4
    ),
    ".claude.json": '{"numStartups":3,"mcpServers":{"docs":{"command":"docs"}}}\n',
    ".codex/config.toml": '# Mine\nmodel = "big"  # for now\n\n[mcp_servers.docs]\ncommand = "docs"\n',
    ".gemini/settings.json": '// Mine\n{\n\t"url": "http://x", /* why */\n\t"vim": true // yes\n}\n',
    ".copilot/hooks/mine.json": "{}",
}


@pytest.fixture
def user(tmp_path, monkeypatch):
    for name in ("CLAUDE_CONFIG_DIR", "CODEX_HOME", "COPILOT_HOME", "GEMINI_CLI_HOME"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HOME", str(tmp_path / "user"))
    return tmp_path / "user"


@pytest.fixture
def home(tmp_path):
    return tmp_path / "it's my bus"


def files(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


@pytest.mark.parametrize("host", HOOKS)
@pytest.mark.parametrize(
    "saved",
    [None, str, lambda text: "\ufeff" + text.replace("\n", "\r\n")],
    ids=["absent", "plain", "from Windows"],
)
def test_installing_twice_is_as_once_and_removing_restores_every_byte(host, saved, user, home):
    program = import_module(f"adapters.hooks.{host}")
    for name, text in THEIRS.items() if saved else ():
        write(user / name, saved(text))
    before = files(user)
    assert "Start new" in " ".join(program.install(home))
    installed = files(user)
    everything = b"".join(installed.values()).decode()
    assert all(sign in everything for sign in (f" hook {host}", '"mcp"', "name: crossbus"))
    assert program.install(home)[0] == "All was in place already."
    assert files(user) == installed
    program.remove(home)
    assert files(user) == before
    assert "nothing" in program.remove(home)[0]


def test_installing_for_another_home_replaces_ours_and_keeps_theirs(user, home, tmp_path):
    write(file := user / ".claude/settings.json", THEIRS[".claude/settings.json"])
    claude.install(tmp_path / "old")
    claude.install(home)
    theirs, ours, waiter = json.loads(file.read_text())["hooks"]["Stop"]
    assert theirs == THEIR_HOOK
    for group in (ours, waiter):
        assert "old" not in group["hooks"][0]["command"].partition(str(tmp_path))[2]
    server = json.loads((user / ".claude.json").read_text())["mcpServers"]["bus"]
    assert server["env"] == {"BUS_HOME": str(home)}


def test_the_installed_command_reaches_its_home_with_any_path(user, home):
    claude.install(home)
    group, _ = json.loads((user / ".claude/settings.json").read_text())["hooks"]["SessionStart"]
    event = json.dumps({"session_id": "one", "hook_event_name": "SessionStart"})
    command = group["hooks"][0]["command"]
    subprocess.run(command, shell=True, input=event.encode(), env={"PATH": os.defpath}, check=True)
    assert len(list(home.glob("sessions/*.json"))) == 1


@pytest.mark.parametrize(
    "theirs",
    [
        'model = "big"',
        'mcp_servers = { docs = { command = "docs" } }\n',
        'mcp_servers.docs.command = "docs"\nmodel = "big"\n',
        '[mcp_servers.docs]\ncommand = "docs"\n[tui]\nx = 1\n[mcp_servers.more]\ncommand = "m"\n',
    ],
)
def test_every_way_of_writing_codexs_servers_is_kept(user, home, tmp_path, theirs):
    write(file := user / ".codex/config.toml", theirs)
    codex.install(tmp_path / "old")
    assert "Trust the hooks" in " ".join(codex.install(home))
    settings = tomllib.loads(file.read_text())
    assert settings["mcp_servers"].pop("bus")["env"] == {"BUS_HOME": str(home)}
    assert settings == {"mcp_servers": {}} | tomllib.loads(theirs)
    codex.remove(home)
    assert tomllib.loads(file.read_text()) == tomllib.loads(theirs)


def test_removing_keeps_what_was_added_below_our_table(user, home):
    codex.install(home)
    file, later = user / ".codex/config.toml", '# My colours\n[tui]\ntheme = "dark"\n'
    file.write_text(f"{file.read_text()}\n{later}")
    codex.remove(home)
    assert file.read_text() == later


def test_a_persons_changes_to_our_server_survive_another_install(user, home):
    gemini.install(home)
    file = user / ".gemini/settings.json"
    file.write_text(edited := file.read_text().replace('"trust": true', '"trust": false'))
    gemini.install(home)
    assert file.read_text() == edited


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (b'{\n"a": 1,\n}', "line [23]"),
        (b"[]", "should be an object"),
        (b'{"mcpServers": []}', "'mcpServers' should be a table"),
        (b'{"mcpServers": {"bus": {"command": "timetable"}}}', "another MCP server named 'bus'"),
        ("{}".encode("utf-16"), "not UTF-8"),
        (b"[" * 100_000, "(recursion|Stack overflow)"),
    ],
    ids=range(6),
)
def test_a_file_that_cannot_be_edited_is_named_and_nothing_changes(user, home, content, reason):
    user.mkdir()
    (user / ".claude.json").write_bytes(content)
    with pytest.raises(ConfigError, match=rf"Nothing was changed.*\.claude\.json: .*{reason}"):
        claude.install(home)
    assert files(user) == {user / ".claude.json": content}


def test_a_linked_file_stays_a_link_with_its_mode(user, home, tmp_path):
    write(kept := tmp_path / "dotfiles/gemini.json", "{}")
    kept.chmod(0o640)
    (user / ".gemini").mkdir(parents=True)
    (user / ".gemini/settings.json").symlink_to(kept)
    gemini.install(home)
    assert ("hooks" in kept.read_text(), kept.stat().st_mode & 0o777) == (True, 0o640)
    gemini.remove(home)
    assert (user / ".gemini/settings.json").read_text() == "{}"


def test_a_programs_own_variable_chooses_its_folder(user, home, tmp_path, monkeypatch):
    monkeypatch.setenv("CLAUDE_CONFIG_DIR", str(tmp_path / "work"))
    claude.install(home)
    assert {file.name for file in files(tmp_path / "work")} == {
        "settings.json",
        ".claude.json",
        "SKILL.md",
    }
    assert not user.exists()


def test_the_skill_names_every_tool():
    assert [name for name in NAMES if f"`{name}`" not in SKILL.read_text()] == []


WORDS = st.sampled_from(["a", "b", "//", "/*", '"', ",", "}", "é"])
VALUES = st.recursive(
    st.none() | st.integers(0, 2) | WORDS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS, inner, max_size=3),
    max_leaves=8,
)
OBJECTS = st.dictionaries(WORDS, VALUES, max_size=4)
GAPS = st.sampled_from(["", " ", "\n  ", " // NOTE\n", " /* NOTE */ ", '/* "}, //\n */'])


@given(OBJECTS, OBJECTS, st.randoms(), st.lists(GAPS, min_size=1, max_size=4))
def test_an_edit_means_what_was_wanted_wherever_the_comments_are(old, new, random, gaps):
    pieces = json.dumps(old, indent=0, separators=("\n,", "\n:\n")).split("\n")
    text = "".join(piece + random.choice(gaps) for piece in pieces)
    assert jsonc.update(text, old) == text
    assert jsonc.loads(jsonc.update(text, new)) == new
    added = jsonc.update(text, old | {"ours": [1]})
    assert added.count("NOTE") == jsonc.update(added, old).count("NOTE") == text.count("NOTE")
