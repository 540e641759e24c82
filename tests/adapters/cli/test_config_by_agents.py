"""An agent may change only harmless settings, however it spells the change."""

import pytest

from bus.errors import Forbidden
from bus.settings import editing

SETTINGS = """
    [limits]
    max_hops = 2
    [bots.x]
    agent = "claude"
    daily_budget_usd = 1
    denied_tools = ["Bash"]
    env = { KEY = "hunter2" }
    [boards.app]
    workflow = "staged"
    bot = "x"
"""


@pytest.fixture(autouse=True)
def _as_an_agent(rig, monkeypatch):
    rig.configure(SETTINGS)
    monkeypatch.setenv("CLAUDECODE", "1")


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("boards.app", '{workflow="staged",bot="x",gates={scoped_to_approved="auto"}}'),
        ("BOARDS.'App'.\"Gates\".scoped_to_approved", "auto"),
        ("boards.app.workflow", "simple"),
        ("boards", None),
        ("bots.x", '{agent="claude",description="Helps"}'),
        ("bots.x.daily_budget_usd", None),
        ("bots.x.denied_tools", "[]"),
        ("bots.x.args", "--dangerously-skip-permissions"),
        ("bots.new.description", "A bot that was not there"),
        ("bots.new", "{}"),
        ("limits", "{}"),
        ("limits.max_hops", "99"),
        ("telegram.allowed_users", "[1]"),
    ],
)
def test_a_loosening_is_refused(rig, monkeypatch, key, value):
    monkeypatch.setenv("BUS_LIMITS__MAX_HOPS", "2")  # which hides a change of the file's
    before = rig.home.config.read_text()
    with pytest.raises(Forbidden, match="Only a person may change"):
        editing.set_from_text(rig.home, key, value) if value else editing.unset(rig.home, key)
    assert rig.home.config.read_text() == before


def test_what_is_harmless_is_allowed(rig):
    editing.set_from_text(rig.home, "bots.x.description", "Helps")
    editing.set_from_text(rig.home, "context", "{events = 3}")
    assert editing.get(rig.home, "bots.x.description") == "Helps"
    assert editing.get(rig.home, "context.events") == 3


def test_the_command_names_the_setting_and_shows_no_secret(rig):
    assert "limits.max_hops" in rig.run("config", "limits", "{max_hops=9}", status=1).stderr
    assert "hunter2" not in rig.run("config").stdout
