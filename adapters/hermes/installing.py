"""`bus install hermes`: copies the plugin into every profile, and makes each profile a bot."""

import json
import re
import subprocess
import sys
from pathlib import Path

import bus
from adapters.hermes import enrolling, profiles
from adapters.hermes.link import Pins
from adapters.hermes.old_plugin import OLD_NAMES, Backup
from adapters.hermes.profiles import Profile
from adapters.journal import PUBLIC, Journal, all_or_nothing
from bus.base.home import Home

NAME = "crossbus"
MANIFEST = (
    f"name: {NAME}\nversion: {bus.__version__}\ndescription: Joins this profile to Crossbus\n"
)
ALIAS = "kanban_context.py"
RESTART = "Restart each gateway (`hermes -p PROFILE gateway restart`) and any open session."
_HERE = Path(__file__).parent


def install(home: Path) -> list[str]:
    with all_or_nothing() as journal:
        all_profiles, backup = profiles.find(), Backup(profiles.root(), journal)
        bots = enrolling.name_bots(Home(home), all_profiles)
        pins = Pins(str(home), sys.executable, str(Path(bus.__file__).parents[1]), bots)
        lines = []
        for profile in all_profiles:
            config = profile.config_with(enabled=[NAME], removed=OLD_NAMES)
            lines += backup.move_old_plugins(profile.folder / "plugins", profile.name)
            backup.record_enabled(profile)
            _write_plugin(journal, profile, pins)
            profile.save_config(journal, config)
        lines += _add_alias(journal, backup)
        for outbox in sorted({one.old_outbox() for one in all_profiles}):
            if outbox.is_file():
                lines.append(f"`bus import {outbox}` brings in kanban-context's messages.")
        # Last, as bus.toml has a lock of its own and is not in the journal.
        enrolled = enrolling.enrol(Home(home), all_profiles, bots)
    return [*enrolled, *lines, RESTART, "Then start `bus serve`, or `bus reload` if it is running."]


def remove(home: Path) -> list[str]:
    with all_or_nothing() as journal:
        all_profiles, backup = profiles.find(), Backup(profiles.root(), journal)
        lines = []
        for profile in all_profiles:
            config = profile.config_with(enabled=backup.was_enabled(profile), removed=[NAME])
            profile.save_config(journal, config)
            if (folder := profile.folder / "plugins" / NAME).exists():
                journal.remove(folder)
                lines.append(f"Removed the plugin from the profile {profile.name}.")
        if (package := _hermes_package()) and _is_our_alias(package / ALIAS):
            journal.remove(package / ALIAS)
        lines += backup.restore()
    if not lines:
        return ["The plugin was not installed."]
    return [*lines, f"The bots stay in {Home(home).config}, and answer without its tools.", RESTART]


def _write_plugin(journal: Journal, profile: Profile, pins: Pins) -> None:
    folder = profile.folder / "plugins" / NAME
    journal.write(folder / "pins.json", json.dumps(pins._asdict(), indent=2), PUBLIC)
    journal.write(folder / "__init__.py", (_HERE / "loader.py").read_text("utf-8"), PUBLIC)
    journal.write(folder / "plugin.yaml", MANIFEST, PUBLIC)


def _add_alias(journal: Journal, backup: Backup) -> list[str]:
    """Put `alias.py` in Hermes's own package, the only place where a script would find it."""
    without = "so scripts outside a session must import kanban-context's functions from `bus`."
    if not (package := _hermes_package()):
        return [f"No working `hermes` is on PATH, {without}"]
    try:
        with journal.undoing_on_error():
            lines = backup.move_old_plugins(package, "bundled")
            if (package / ALIAS).exists() and not _is_our_alias(package / ALIAS):
                lines.append(backup.move(package / ALIAS, "bundled"))
            journal.write(package / ALIAS, (_HERE / "alias.py").read_text("utf-8"), PUBLIC)
    except OSError as error:
        return [f"{package} cannot be written ({error.strerror}), {without}"]
    return lines


def _is_our_alias(file: Path) -> bool:
    return file.is_file() and file.read_bytes().startswith(b'"""Crossbus')


def _hermes_package() -> Path | None:
    """Return the folder of Hermes's `plugins` package, or None if `hermes` does not run."""
    try:
        about = subprocess.run(
            ["hermes", "--version"],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=60,
        )
    except (OSError, subprocess.TimeoutExpired):
        return None
    match = re.search(r"^Install directory: (.+)$", about.stdout, re.MULTILINE)
    return Path(match[1], "plugins") if match else None
