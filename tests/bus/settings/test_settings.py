import shlex

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bus import settings
from bus.base.home import Home
from bus.errors import ConfigError
from bus.settings import editing
from bus.settings.bots import BotSettings

CLEAN = '''# My bots
[bots.count]
command = ["wc", "-w"]   # words
timeout = "90s"

[schedules.standup]
cron = "0 9 * * 1-5"
to = "count"
body = """
What moved?
Be brief."""
'''


@pytest.fixture
def home():
    home = Home()
    home.make()
    home.config.write_text(CLEAN)
    return home


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.replace("bots.count", "Bots.Count").replace("timeout", "Timeout").encode(),
        CLEAN.replace('["wc", "-w"]', '"wc -w"')
        .replace('"90s"', "90")
        .replace('"count"', '"@Count"')
        .encode(),
    ],
)
def test_a_file_as_people_save_it_reads_the_same(home, saved):
    clean = settings.load(home).model_dump()
    home.config.write_bytes(saved)
    assert settings.load(home).model_dump() == clean


def test_another_encoding_is_named(home):
    home.config.write_text(CLEAN, "utf-16")
    with pytest.raises(ConfigError, match="Save it as UTF-8"):
        settings.load(home)


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("[bots.a]\ncomand = 'x'", r"bots\.a: unknown key 'comand'. Did you mean 'command'"),
        ("[dispacher]", "Did you mean 'dispatcher'"),
        ("[dispatcher]\nmax_workers = 0", r"dispatcher\.max_workers: should be greater"),
        ("[bots.a]\ntimeout = 'soon'", r"bots\.a\.timeout: 'soon' is not a duration"),
        ("[bots.a]\ncommand = []", r"bots\.a\.command"),
        ("[bots.a]\ncommand = 'x'\nagent = 'claude'", "either command or agent"),
        ("[bots.a]\ncommand = 'x'\nmodel = 'big'", "model needs a bot that is an agent"),
        ("[bots.a]\nverify = 'make test'", "verify needs a command or an agent"),
        ("[bots.a]\ncommand = 'cat|wc -l'", r"bots\.a\.command: no shell runs it, so '\|'"),
        ("[bots.a]\ncommand = 'x'\nverify = 'echo go && false'", r"verify: no shell .* '&&'"),
        ("[bots.a]\nagent = 'claude'\ndenied_tools = 'Bash(git push *)'", "Write a list"),
        ("[bots.a]\n[bots.A]", "twice"),
        ("[bots.operator]", "the bus's own"),
        ("[bots.'two words']", "is not a name"),
        ("[bots.a]\nwebhook = 'ftp://x'", "http"),
        (
            "[bots.ab]\n[schedules.s]\ncron = '* * * * *'\nto = 'ac'\nbody = 'x'",
            r"schedules\.s\.to",
        ),
        ("[bots.a]\n[schedules.s]\ncron = '61 * * * *'\nto = 'a'\nbody = 'x'", "minute"),
        ("bots = 3", "should be a table"),
        ("[bots.a\n", "line 1"),
        ("a = " + "[" * 5000, "recursion"),
    ],
)
def test_a_mistake_is_named(text, complaint):
    with pytest.raises(ConfigError, match=complaint):
        settings.parse(text)


def test_the_environment_lies_over_the_file(home, monkeypatch):
    monkeypatch.setenv("BUS_WEB__PORT", "0")
    monkeypatch.setenv("BUS_BOTS__COUNT__ATTEMPTS", "7")
    monkeypatch.setenv("BUS_BOTS__NEW__COMMAND", "tr a-z A-Z")
    loaded = settings.load(home)
    assert (loaded.web.port, loaded.bots["count"].attempts, loaded.bots["count"].timeout) == (
        0,
        7,
        90,
    )
    assert loaded.bots["new"].command == ["tr", "a-z", "A-Z"]


def test_a_wrong_variable_is_named(home, monkeypatch):
    monkeypatch.setenv("BUS_WEB__PORT", "eighty")
    with pytest.raises(ConfigError, match="BUS_WEB__PORT, in the environment"):
        settings.load(home)


def test_setting_a_key_keeps_the_comments(home):
    editing.set_from_text(home, "bots.count.attempts", "5")
    editing.set_from_text(home, "bots.new.command", "true")
    editing.set_from_text(home, "bots.new.description", "42")
    editing.unset(home, "bots.count.timeout")
    assert "# My bots" in home.config.read_text()
    assert "# words" in home.config.read_text()
    assert [editing.get(home, f"bots.count.{key}") for key in ("attempts", "timeout")] == [5, 1200]
    assert (editing.get(home, "bots.new.command"), editing.get(home, "bots.new.description")) == (
        ["true"],
        "42",
    )


def test_a_wrong_value_leaves_the_file_alone(home):
    with pytest.raises(ConfigError, match="attempts"):
        editing.set_from_text(home, "bots.count.attempts", "0")
    assert home.config.read_text() == CLEAN


def test_the_example_is_valid_with_its_comments_taken_up():
    editing.write_example(home := Home())
    lines = home.config.read_text().splitlines()
    taken_up = [
        line[2:] if line.startswith("# [") or (" = " in line[:32] and line[0] == "#") else line
        for line in lines
    ]
    loaded = settings.parse("\n".join(taken_up))
    assert set(loaded.bots) == {"echo", "count", "coder", "travel", "alice"}
    for table in ("dispatcher", "limits", "maintenance", "web"):
        assert (
            getattr(loaded, table).model_dump() == getattr(settings.parse(""), table).model_dump()
        )


def test_a_password_is_never_shown():
    url = "postgresql://bus:hunter2@db.example/bus?password=hunter2&sslmode=require"
    assert settings.without_password(url) == "postgresql://bus@db.example/bus?sslmode=require"


def test_unsetting_what_is_not_there_changes_nothing(home):
    editing.unset(home, "bots.nobody.timeout")
    assert home.config.read_text() == CLEAN


def test_the_environment_lies_over_a_file_with_capitals(monkeypatch):
    monkeypatch.setenv("BUS_BOTS__COUNT__ATTEMPTS", "5")
    count = settings.parse("[Bots.Count]\ncommand = 'wc'\nenv = { Lang = 'C' }").bots["count"]
    assert (count.attempts, count.env) == (5, {"Lang": "C"})


@pytest.mark.parametrize("name", ["API_KEY", "http_proxy", "App__Token"])
@pytest.mark.parametrize("value", ["007", "null", '{"Key": 1}'])
def test_a_variable_for_one_bot_keeps_its_name_and_value(monkeypatch, name, value):
    monkeypatch.setenv(f"BUS_BOTS__COUNT__ENV__{name}", value)
    text = "[bots.count]\ncommand = 'wc'\nenv = { Lang = 'C', %s = 'old' }"
    assert settings.parse(text % name).bots["count"].env == {"Lang": "C", name: value}


@given(st.lists(st.text("a |&;<>'\"\\", min_size=1), min_size=1))
def test_what_is_quoted_in_a_command_is_an_argument(words):
    assert BotSettings(command=shlex.join(words)).command == words


def test_other_kinds_of_quoting_hold_too():
    command = r'''x a\;b --to="c | \" & d"'''
    assert BotSettings(command=command).command == ["x", "a;b", '--to=c | " & d']
