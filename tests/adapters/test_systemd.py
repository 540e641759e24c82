import os
import pwd
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from adapters import systemd
from bus.errors import BusError

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="systemd runs only on Linux")

DEPLOY = Path(__file__).parents[2] / "deploy"
ANALYZE = shutil.which("systemd-analyze")
USER = pwd.getpwuid(os.getuid()).pw_name
AWKWARD_NAMES = ["my bus", "100%h", "$HOME ${HOME}", "it's", 'a "b"', "a\\n", "[x]*", "a=b;é"]


@pytest.fixture(autouse=True)
def unit(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    monkeypatch.setattr(systemd, "LINGERING_USERS", tmp_path)
    return tmp_path / "config/systemd/user/crossbus.service"


@pytest.fixture
def home(tmp_path):
    return tmp_path / "home"


@pytest.fixture
def verify(tmp_path):
    """Have systemd check a unit, and return its account of what it read."""
    if not ANALYZE:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("no systemd-analyze")

    def run(path, scope="--user"):
        done = subprocess.run(
            [ANALYZE, "verify", scope, "--recursive-errors=no", path],
            env={"HOME": tmp_path, "XDG_RUNTIME_DIR": tmp_path, "SYSTEMD_LOG_LEVEL": "debug"},
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stderr
        return [line.strip() for line in done.stdout.splitlines()]

    return run


def test_the_shipped_user_unit_is_the_template_with_default_paths():
    assert (DEPLOY / "crossbus-user.service").read_text() == systemd.UNIT.format(
        home='"BUS_HOME=%h/.local/share/crossbus"',
        path='"PATH=%h/.local/bin:/usr/local/bin:/usr/bin:/bin"',
        secrets="%h/.local/share/crossbus/secrets.env",
        command="/usr/bin/env bus",
    )


def test_the_system_unit_behaves_as_the_user_unit_does():
    behaviour = systemd.UNIT[systemd.UNIT.index("ExecReload") : systemd.UNIT.index("[Install]")]
    assert behaviour.format() in (DEPLOY / "crossbus.service").read_text()


@pytest.mark.parametrize(
    ("name", "scope"), [("crossbus.service", "--system"), ("crossbus-user.service", "--user")]
)
def test_systemd_accepts_the_shipped_units(verify, name, scope):
    expected = {"Type: notify", "KillMode: process", "OOMPolicy: continue", "Restart: on-failure"}
    assert expected <= set(verify(DEPLOY / name, scope))


def test_systemd_accepts_an_installed_unit(verify, home, unit):
    systemd.install(home)
    assert f"Environment: BUS_HOME={home}" in verify(unit)


@pytest.mark.parametrize("name", AWKWARD_NAMES)
def test_systemd_reads_awkward_paths_as_they_were_meant(verify, unit, tmp_path, monkeypatch, name):
    folder = tmp_path / name
    folder.mkdir()
    program = folder / "bus"
    program.write_text('#!/bin/sh\nprintf "%s\\n" "$0" "$@"\n')
    program.chmod(0o755)
    monkeypatch.setattr(systemd, "bus_command", lambda: [str(program), name])
    monkeypatch.setenv("PATH", f"{folder}:/bin")

    systemd.install(folder)

    read = verify(unit)
    assert f"Environment: BUS_HOME={folder}" in read
    assert f"Environment: PATH={folder}:/bin" in read
    [pattern] = (line for line in read if line.startswith("EnvironmentFile: "))
    assert re.sub(r"\\(.)", r"\1", pattern) == f"EnvironmentFile: -{folder}/secrets.env"
    # systemd prints the words quoted for a shell, and turns $$ into $ only as it starts them.
    words = read[read.index("-> ExecStart:") + 1].removeprefix("Command Line: ")
    started = subprocess.check_output(["/bin/sh", "-c", words.replace(r"\$\$", r"\$")], text=True)
    assert started.splitlines() == [str(program), name, "serve"]


def test_only_absolute_paths_are_pinned(unit, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", "/opt/bin:.::node_modules/.bin:/bin:/opt/bin")
    systemd.install(Path("home"))
    assert f'Environment="BUS_HOME={tmp_path}/home"' in unit.read_text()
    assert 'Environment="PATH=/opt/bin:/bin"' in unit.read_text()


@pytest.mark.parametrize("name", ["two\nlines", os.fsdecode(b"caf\xe9")])
def test_a_path_that_no_unit_can_hold_is_refused(tmp_path, name):
    with pytest.raises(BusError, match="a unit cannot hold"):
        systemd.install(tmp_path / name)
    assert list(tmp_path.iterdir()) == []


def test_the_home_and_its_secrets_are_private(home):
    systemd.install(home)
    assert home.stat().st_mode & 0o777 == 0o700
    assert (home / "secrets.env").stat().st_mode & 0o777 == 0o600


def test_installing_again_keeps_the_secrets_and_takes_the_new_path(home, unit, monkeypatch):
    systemd.install(home)
    (home / "secrets.env").write_text("TOKEN=1\n")
    monkeypatch.setenv("PATH", "/new")

    assert "  systemctl --user restart crossbus" in systemd.install(home)
    assert (home / "secrets.env").read_text() == "TOKEN=1\n"
    assert 'Environment="PATH=/new"' in unit.read_text()


def test_lingering_is_advised_only_while_it_is_off(home):
    advice = f"  loginctl enable-linger {USER}"
    assert advice in systemd.install(home)
    (systemd.LINGERING_USERS / USER).touch()
    assert advice not in systemd.install(home)


def test_removing_disables_the_unit_and_keeps_the_secrets(home, unit):
    systemd.install(home)
    enabled = unit.parent / "default.target.wants" / unit.name
    enabled.parent.mkdir()
    enabled.symlink_to(unit)

    assert systemd.remove(home)[0].startswith("Removed")
    assert not unit.exists()
    assert not enabled.is_symlink()
    assert (home / "secrets.env").exists()
    assert systemd.remove(home)[0].startswith("Nothing to remove")


@pytest.mark.parametrize("action", [systemd.install, systemd.remove])
def test_another_homes_unit_is_left_alone(home, unit, tmp_path, action):
    systemd.install(home)
    before = unit.read_text()
    with pytest.raises(BusError, match="was not installed for the bus in"):
        action(tmp_path / "other")
    assert unit.read_text() == before


def test_a_home_that_cannot_be_made_is_named(home):
    home.touch()
    with pytest.raises(BusError, match=re.escape(str(home))):
        systemd.install(home)
