"""`bus install systemd`: a user unit that runs `bus serve` on one home."""

import os
import pwd
import re
import shlex
import sys
from pathlib import Path

from platformdirs import user_config_path

from adapters.journal import PUBLIC, all_or_nothing
from bus.base.home import Home, bus_command
from bus.errors import BusError

LINGERING_USERS = Path("/var/lib/systemd/linger")

UNIT = """\
# Crossbus as a user service. `bus install systemd` writes this file with your own paths.
# Make changes with `systemctl --user edit crossbus`, where the next install leaves them be.

[Unit]
Description=Crossbus, a message bus for AI agents

[Service]
Environment={home}
Environment={path}
EnvironmentFile=-{secrets}
ExecStart={command} serve
ExecReload=/bin/sh -c "kill -HUP ${{MAINPID}}"
SyslogIdentifier=crossbus

Type=notify
WatchdogSec=60
Restart=on-failure
RestartSec=5

# Workers outlive a restart, and the next daemon adopts them. `bus stop` stops them too.
KillMode=process
# One worker that runs out of memory must not take the service down with it.
OOMPolicy=continue
# A core dump would hold every secret in the environment.
LimitCORE=0

[Install]
WantedBy=default.target
"""

SECRETS = """\
# Secrets for the service, one NAME=value a line. After a change, restart the service.
# ANTHROPIC_API_KEY=...
"""


def install(home: Path) -> list[str]:
    """Write the unit without starting it, and return the lines to print."""
    if sys.platform != "linux":
        raise BusError("systemd runs only on Linux; have your own supervisor run `bus serve`")
    home = Home(home).path
    secrets = home / "secrets.env"
    # Drop relative entries of PATH: workers run in many folders, and could pick up stray programs.
    folders = dict.fromkeys(folder for folder in os.get_exec_path() if folder.startswith("/"))
    text = UNIT.format(
        home=_home_variable(home),
        path=_quoted(f"PATH={':'.join(folders)}"),
        secrets=_escape(re.sub(r"[\\*?\[{]", r"\\\g<0>", str(secrets))),  # systemd reads a glob
        command=_command_line(bus_command()),
    )
    unit = _unit_for(home)
    reinstalling = unit.exists()
    with all_or_nothing() as journal:
        journal.write(unit, text, PUBLIC)
        if not os.path.lexists(secrets):
            journal.write(secrets, SECRETS)
        Home(home).make()

    lines = [
        f"Wrote {unit} for the bus in {home}.",
        f"The service does not see your shell's variables: put keys and tokens in {secrets}.",
        "To start it, now and from now on:",
        "  systemctl --user daemon-reload",
        "  systemctl --user enable --now crossbus",
    ]
    if reinstalling:
        lines += ["If it is running already:", "  systemctl --user restart crossbus"]
    user = pwd.getpwuid(os.getuid()).pw_name
    if not (LINGERING_USERS / user).exists():
        lines += [
            "Lingering is off, so the service would stop when you log out. To keep it running:",
            f"  loginctl enable-linger {shlex.quote(user)}",
        ]
    return lines


def remove(home: Path) -> list[str]:
    """Delete the unit, keeping the home and its secrets, and return the lines to print."""
    home = Home(home).path
    unit = _unit_for(home)
    if not unit.exists():
        return [f"Nothing to remove: there is no {unit}."]
    with all_or_nothing() as journal:
        journal.remove(unit.parent / "default.target.wants" / unit.name)
        journal.remove(unit)
    return [
        f"Removed {unit}. Everything in {home} is kept, secrets.env too.",
        "If the service is still running:",
        "  bus stop",
        "  systemctl --user daemon-reload",
    ]


def _unit_for(home: Path) -> Path:
    """Return the unit's path. Raise if the unit there belongs to another home."""
    unit = user_config_path("systemd") / "user" / "crossbus.service"
    home_line = f"Environment={_home_variable(home)}".encode()
    if unit.is_file() and home_line not in unit.read_bytes().splitlines():
        raise BusError(
            f"{unit} was not installed for the bus in {home}, so it is left as it is. "
            "Set BUS_HOME to the home that it names, or delete it first."
        )
    return unit


def _home_variable(home: Path) -> str:
    return _quoted(f"BUS_HOME={home}")


def _command_line(command: list[str]) -> str:
    # systemd refuses quotes and backslashes in a program's path, and has no way to spell $ there.
    if re.search(r"""["'\\$]""", command[0]):
        command = ["/bin/sh", "-c", 'exec "$@"', "sh", *command]
    return " ".join(_quoted(word.replace("$", "$$")) for word in command)


def _quoted(word: str) -> str:
    return '"' + _escape(word).replace("\\", "\\\\").replace('"', '\\"') + '"'


def _escape(text: str) -> str:
    if re.search(r"[\x00-\x1f\x7f\ud800-\udfff]", text):
        raise BusError(f"a unit cannot hold {text!r}: it has a control character or is not UTF-8")
    return text.replace("%", "%%")
