"""`bus install hermes`: the plugin in every profile, and every profile a bot."""

import json
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import bus
from adapters.hermes import enrolling, profiles
from adapters.hermes.link import Pins
from adapters.hermes.old_plugin import OLD_NAMES, Shelf
from adapters.hermes.profiles import Profile
from bus.errors import ConfigError
from bus.home import Home

NAME = "crossbus"
MANIFEST = (
    f"name: {NAME}\nversion: {bus.__version__}\ndescription: Joins this profile to Crossbus\n"
)
ALIAS = "kanban_context.py"
RESTART = "Restart each gateway (`hermes -p PROFILE gateway restart`) and any open session."
_HERE = Path(__file__).parent


def install(home: Path) -> list[str]:
    with _file_errors():
        found = profiles.find()
        # Whatever can be refused comes before the first change.
        configs = [one.config_with(enabled=[NAME], gone=OLD_NAMES) for one in found]
        bots, lines = enrolling.enrol(Home(home), found)
        pins = Pins(str(home), sys.executable, str(Path(bus.__file__).parents[1]), bots)
        shelf = Shelf(profiles.root())
        for profile, config in zip(found, configs, strict=True):
            lines += shelf.take(profile.folder / "plugins", profile.name)
            shelf.note_enabled(profile)
            _write_plugin(profile, pins)
            profile.save_config(config)
        lines += _add_alias(shelf)
        for outbox in sorted({one.old_outbox() for one in found}):
            if outbox.is_file():
                lines.append(f"`bus import {outbox}` brings in kanban-context's messages.")
    return [*lines, RESTART, "Then start `bus serve`, or `bus reload` if it is running."]


def remove(home: Path) -> list[str]:
    with _file_errors():
        found, shelf = profiles.find(), Shelf(profiles.root())
        configs = [one.config_with(enabled=shelf.was_enabled(one), gone=[NAME]) for one in found]
        lines = []
        for profile, config in zip(found, configs, strict=True):
            profile.save_config(config)
            if (folder := profile.folder / "plugins" / NAME).exists():
                shutil.rmtree(folder)
                lines.append(f"Removed the plugin from the profile {profile.name}.")
        if (package := _hermes_package()) and _is_our_alias(package / ALIAS):
            (package / ALIAS).unlink()
        lines += shelf.put_back()
    if not lines:
        return ["The plugin was not installed."]
    return [*lines, f"The bots stay in {Home(home).config}, and answer without its tools.", RESTART]


def _write_plugin(profile: Profile, pins: Pins) -> None:
    folder = profile.folder / "plugins" / NAME
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "pins.json").write_text(json.dumps(pins._asdict(), indent=2))
    shutil.copyfile(_HERE / "loader.py", folder / "__init__.py")
    (folder / "plugin.yaml").write_text(MANIFEST)


def _add_alias(shelf: Shelf) -> list[str]:
    """A script has not loaded the plugin, so it finds only what is in Hermes's own package."""
    without = "so scripts outside a session must import kanban-context's functions from `bus`."
    if not (package := _hermes_package()):
        return [f"No working `hermes` is on PATH, {without}"]
    try:
        lines = shelf.take(package, "bundled")
        if (package / ALIAS).exists() and not _is_our_alias(package / ALIAS):
            lines.append(shelf.keep(package / ALIAS, "bundled"))
        shutil.copyfile(_HERE / "alias.py", package / ALIAS)
    except OSError as error:
        return [f"{package} cannot be written ({error.strerror}), {without}"]
    return lines


def _is_our_alias(file: Path) -> bool:
    return file.is_file() and file.read_bytes().startswith(b'"""Crossbus')


def _hermes_package() -> Path | None:
    """The folder of the package `plugins`."""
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


@contextmanager
def _file_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise ConfigError(f"{error.filename}: {error.strerror}.") from None
