import os
import pty
import re

import pytest

from adapters.cli import MODULES
from bus import settings
from bus.errors import suggest
from tests.adapters.cli.test_attending import read_until


@pytest.mark.parametrize("command", ["status", "history", "doctor", "board", "config", "clean"])
def test_with_no_bus_a_report_says_so_and_makes_nothing(rig, command):
    assert "bus init" in rig.run(command, status=1).stderr
    assert not rig.home.path.exists()


def test_a_message_before_init_points_to_it(rig):
    assert "`bus init` writes" in rig.run("ask", "echo", "hello", status=1).stderr
    assert "Add [bots.echo]" in rig.configure().run("ask", "echo", "hello", status=1).stderr


def test_a_newcomer_sets_up_a_private_home_and_works_without_a_daemon(rig):
    assert rig.run("init").stdout.strip() == str(rig.home.config)
    assert rig.home.path.stat().st_mode & 0o777 == 0o700
    rig.run("config", "bots.alice.description", "Reads her own inbox")
    rig.run("init")
    assert rig.run("config", "bots.alice.description").stdout == "Reads her own inbox\n"
    waiter = rig.start("ask", "alice", "hello")
    rig.run(
        "reply",
        rig.json("claim", "--bot", "alice", "--timeout", "60")["id"],
        "hi",
        "--bot",
        "alice",
    )
    assert waiter.communicate(timeout=60)[0] == "hi\n"


def test_doctor_looks_for_commands_where_the_daemon_would(rig):
    rig.configure('[bots.tool]\ncommand = "my-tool"\n')
    failing = {
        one["name"]
        for one in rig.json("doctor", env={"BUS_BOT": "tol"}, status=1)["checks"]
        if not one["ok"]
    }
    assert failing == {"bot tool", "caller"}
    (tool := rig.folder / "my-tool").touch(0o700)
    rig.serve(env={"PATH": str(rig.folder)})
    assert str(tool) in rig.run("doctor").stdout


def test_a_backup_restores_into_a_new_home_and_overwrites_nothing(rig):
    rig.configure("[bots.alice]\n").run("send", "alice", "hello")
    (restored := rig.folder / "restored").mkdir()
    rig.run("backup", restored / "bus.db")
    assert "exists already" in rig.run("backup", restored / "bus.db", status=1).stderr
    assert rig.json("history", env={"BUS_HOME": str(restored)})[0]["body"] == "hello"


def test_the_demo_delegates_and_leaves_the_users_home_alone(rig):
    assert "NOTHING GETS LOST (9 words)" in rig.run("demo").stdout
    assert not rig.home.path.exists()


@pytest.fixture
def installed(rig):
    """Claude Code and Codex seem to be installed. Returns the agents' bots, by name."""
    for name in ("claude", "codex"):
        (program := rig.folder / name).write_text(f"#!/bin/sh\n: > {rig.folder}/ran")
        program.chmod(0o700)
    rig.env["PATH"] = str(rig.folder)
    yield lambda: {
        name: bot.agent for name, bot in settings.load(rig.home).bots.items() if bot.agent
    }
    assert not (rig.folder / "ran").exists()


def test_in_a_script_init_adds_agents_only_when_told_to(rig, installed):
    assert "Found Claude Code, Codex. `bus init --agents`" in rig.run("init", input="y\n").stderr
    assert not installed()
    rig.run("init", "--agents", env={"BUS_BOT": "echo"}, status=1)
    rig.run("config", "bots.coder.agent", "codex")
    assert rig.run("init", "--agents").stdout.strip() == str(rig.home.config)
    assert installed() == {"coder": "codex", "claude-bot": "claude"}
    assert "no agent program" in rig.run("init", "--agents").stderr


def test_on_a_terminal_init_asks_about_each_agent(rig, installed):
    ours, theirs = pty.openpty()
    os.write(ours, b"n\n\n")
    assert rig.start("init", stdin=theirs, stderr=theirs).wait(60) == 0
    said = read_until(ours, "`bus ask echo hello`")
    assert said.index("Found Claude Code. Add it as the bot claude-bot?") < said.index("Next, run")
    os.close(ours), os.close(theirs)
    assert installed() == {"codex-bot": "codex"}


def test_help_leads_with_a_dozen_commands_and_names_all_the_rest(rig):
    first, rest = rig.run("--help").stdout.partition("Most used:")[2].split("The rest")
    described = re.compile(r"^  ([a-z-]+) +[A-Z]", re.MULTILINE)
    assert len(described.findall(first)) == 12
    assert {*described.findall(first), *rest.split()} >= set(MODULES)
    assert described.findall(every := rig.run("help").stdout) == list(MODULES)
    assert "..." not in every  # no summary is cut short
    assert rig.run("help", "token", "issue").stdout == rig.run("token", "issue", "-h").stdout


def test_a_hint_never_passes_off_some_names_as_all(rig):
    assert "`bus help` lists them all" in rig.run("xyzzy", status=2).stderr
    assert "Did you mean 'status'" in rig.run("help", "staus", status=2).stderr
    assert suggest("x", map(str, range(10, 35))).endswith("28, 29, and 5 more.")
