import json
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st
from ruamel.yaml import YAML

from adapters.hermes import installing
from adapters.hermes.profiles import Profile
from bus import settings
from bus.errors import ConfigError, NotFound
from bus.work import messages
from tests.fakes.agents import write

CONFIG = """\
# My own notes
model:
  default: "big"  # the good one
approvals:
  mode: off
plugins:
  enabled:
    - spotify
    - kanban-context
"""


def install(rig):
    return "\n".join(installing.install(rig.home.path))


def files(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def enabled(folder):
    return YAML().load(folder / "config.yaml")["plugins"]["enabled"]


@pytest.fixture
def two_profiles(rig, hermes_root):
    write(hermes_root / "config.yaml", CONFIG)
    write(
        hermes_root / "profiles/ops/.env", "CROSSBOT_BOT_NAME=Bravo\nTELEGRAM_BOT_TOKEN=1:secret\n"
    )
    rig.configure("# Mine\n[bots.echo]\ncommand = 'cat'\n")


def test_every_profile_becomes_a_bot(rig, two_profiles):
    said = rig.run("install", "hermes").stderr
    assert "The profile ops is the bot bravo." in said
    assert "Restart each gateway" in said

    bots = settings.load(rig.home).bots
    assert {name: (bot.agent, bot.profile) for name, bot in bots.items()} == {
        "echo": (None, None),
        "default": ("hermes", "default"),
        "bravo": ("hermes", "ops"),
    }
    assert "# Mine" in rig.home.config.read_text()


def test_a_profiles_telegram_token_stays_in_its_file_and_only_sends(rig, hermes_root, two_profiles):
    install(rig)
    telegram = settings.load(rig.home).bots["bravo"].telegram
    assert telegram.token_file == hermes_root / "profiles/ops/.env"
    assert telegram.receive is False
    assert "secret" not in rig.home.config.read_text()


def test_every_profile_gets_the_plugin_on_one_bus(rig, hermes_root, two_profiles):
    install(rig)
    assert (hermes_root / "config.yaml").read_text() == CONFIG.replace("kanban-context", "crossbus")
    for folder in (hermes_root, hermes_root / "profiles/ops"):
        assert "crossbus" in enabled(folder)
        pins = json.loads((folder / "plugins/crossbus/pins.json").read_text())
        assert pins["home"] == str(rig.home.path)


def test_installing_again_changes_nothing(rig, two_profiles):
    install(rig)
    before = files(rig.folder)
    install(rig)
    assert files(rig.folder) == before


def test_the_old_plugin_is_shelved_and_comes_back(rig, hermes_root):
    write(hermes_root / "config.yaml", CONFIG)
    write(hermes_root / "plugins/a-clone/plugin.yaml", "name: kanban-context\r\n")
    write(hermes_root / "plugins/spotify/plugin.yaml", "name: spotify\n")
    write(rig.folder / "site/plugins/kanban_context/__init__.py", "OLD = True")
    (link := hermes_root / "profiles/ops/plugins/kanban-context").parent.mkdir(parents=True)
    link.symlink_to("../../../plugins/a-clone")
    write(hermes_root / "profiles/ops/config.yaml", CONFIG)
    write(hermes_root / "data/multi_agent_tg_shared.db", "")
    before = files(hermes_root) | files(rig.folder / "site")

    assert f"`bus import {hermes_root}/data/multi_agent_tg_shared.db`" in install(rig)
    assert {path.name for path in hermes_root.glob("**/plugins/*")} == {"spotify", "crossbus"}
    assert b"OLD = True" in files(hermes_root / "replaced-plugins").values()
    assert not (rig.folder / "site/plugins/kanban_context").exists()

    install(rig)
    installing.remove(rig.home.path)
    assert files(hermes_root) | files(rig.folder / "site") == before
    assert (link / "plugin.yaml").exists()
    assert installing.remove(rig.home.path) == ["The plugin was not installed."]


@pytest.mark.parametrize(
    "saved",
    [str, lambda text: "\ufeff" + text.replace("\n", "\r\n\r\n"), lambda text: f"export {text}"],
)
def test_variables_are_carried_into_the_settings(rig, hermes_root, saved):
    variables = """\
KANBAN_CONTEXT_EVENT_LIMIT=5
KANBAN_CONTEXT_LOOKBACK_H="1.5"
KANBAN_CONTEXT_CLEANUP_INTERVAL=86400  # daily
KANBAN_CONTEXT_OUTBOX_RETENTION=30
KANBAN_CONTEXT_LOG_RETENTION=soon
KANBAN_CONTEXT_TOPIC_MAP=-100123:637=Ops, -100123=default,
KANBAN_CONTEXT_MENTION_MAP=Ops=@ops_bot
"""
    write(hermes_root / ".env", saved(variables))
    others = "KANBAN_CONTEXT_OUTBOX_RETENTION=100\nKANBAN_CONTEXT_MENTION_MAP=default=@main_bot"
    write(hermes_root / "profiles/ops/.env", others)
    said = install(rig)
    assert "KANBAN_CONTEXT_LOG_RETENTION must be a number, not 'soon'" in said
    assert said.count("The profiles disagree") == 1
    now = settings.load(rig.home)
    assert (now.context.events, now.context.lookback) == (5, 5400)
    rules = now.maintenance
    assert (rules.interval, rules.keep_finished, rules.keep_logs) == (86400, 8640000, 604800)
    assert now.telegram.topics == {"-100123:637": "ops", "-100123": "default"}
    assert now.telegram.mentions == {"ops": "@ops_bot", "default": "@main_bot"}


def test_bots_that_are_there_already_are_respected(rig, hermes_root):
    for profile in ("coder", "ops", "reader", "operator"):
        (hermes_root / "profiles" / profile).mkdir(parents=True)
    rig.configure("""
        [bots]
        coder = { agent = "claude" }
        main = { agent = "hermes", model = "big" }
        reader = {}
    """)
    install(rig)
    pins = json.loads((hermes_root / "plugins/crossbus/pins.json").read_text())
    assert pins["bots"] == {
        "default": "main",
        "coder": "hermes-coder",
        "operator": "hermes-operator",
        "ops": "ops",
        "reader": "reader",
    }
    bots = settings.load(rig.home).bots
    assert (bots["coder"].agent, bots["main"].model, bots["reader"].agent) == (
        "claude",
        "big",
        None,
    )


def test_a_hermes_elsewhere_is_pinned_for_its_workers(rig, monkeypatch):
    (profile := rig.folder / "data/profiles/ops").mkdir(parents=True)
    monkeypatch.setenv("HERMES_HOME", str(profile))
    install(rig)
    assert settings.load(rig.home).bots["ops"].env == {"HERMES_HOME": str(rig.folder / "data")}


@pytest.mark.parametrize(
    ("name", "text", "complaint"),
    [
        ("config.yaml", "model: [", "is not valid YAML"),
        ("config.yaml", "- a list", "should be a mapping"),
        ("config.yaml", "plugins: {enabled: spotify}", "enabled should be a list"),
        (".env", "CROSSBOT_BOT_NAME=default", "another bot's name"),
        (".env", "CROSSBOT_BOT_NAME='two words'", "is not a name"),
    ],
)
def test_a_profile_that_is_wrong_stops_it_before_any_change(
    rig, hermes_root, name, text, complaint
):
    write(hermes_root / "profiles/ops" / name, text)
    before = files(rig.folder)
    with pytest.raises(ConfigError, match=complaint) as refusal:
        install(rig)
    assert f"profiles/ops/{name}" in str(refusal.value)
    assert files(rig.folder) == before


def test_no_hermes(rig, hermes_root):
    hermes_root.rmdir()
    with pytest.raises(NotFound, match="Hermes is not set up"):
        install(rig)


NAMES = st.lists(st.sampled_from(["crossbus", "kanban-context", "spotify", "yes"]), unique=True)


@given(st.none() | NAMES, st.none() | NAMES, st.booleans(), st.sampled_from(["\n", "\r\n"]))
def test_enabling_changes_only_our_own_entries(hermes_root, on, off, inline, line_end):
    yaml, config = YAML(), {"name": "Zoë", "plugins": {"enabled": on, "disabled": off}}
    yaml.default_flow_style = inline
    yaml.dump(config, file := hermes_root / "config.yaml")
    file.write_text("\ufeff" + file.read_text(), newline=line_end)
    text = Profile("default", hermes_root).config_with(
        enabled=["crossbus"], removed=["kanban-context"]
    )
    after = yaml.load(text)
    assert after["name"] == "Zoë"
    assert set(after["plugins"]["enabled"]) == {*(on or ()), "crossbus"} - {"kanban-context"}
    assert set(after["plugins"]["disabled"] or ()) == set(off or ()) - {"crossbus"}


def test_a_script_with_only_the_standard_library_imports_the_old_functions(rig, hermes_root):
    install(rig)
    script = """
from plugins.kanban_context import *
id = crossbot_send("default", "Hi", "Hello")
print(id, crossbot_respond(id, "Back"), crossbot_get_history()[0]["response_text"])
"""
    done = subprocess.run(
        [sys.executable, "-S", "-c", script],
        cwd=rig.folder / "site",
        env={"HOME": str(hermes_root.parent)},
        capture_output=True,
        text=True,
    )
    assert done.stdout == "1 True Back\n", done.stderr
    assert rig.person(messages.history)[0].from_bot == "default"
