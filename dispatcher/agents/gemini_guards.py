"""Refuse to run Gemini past a user's `BeforeTool` hooks, which it does not fire over ACP."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from bus.base import jsonc
from bus.base.agents import GEMINI
from bus.core.hosts import Check
from bus.settings import Settings
from dispatcher.agents import common

WAIVER = "GEMINI_SKIP_GUARDS"


def objection(env: Mapping[str, str], cwd: Path) -> str | None:
    """Return why a bot with this environment and folder must not run, if it must not."""
    if env.get(WAIVER) == "1":
        return None
    folder = GEMINI.folder(env)
    files = [folder / "settings.json", cwd / ".gemini/settings.json"]
    files += sorted(folder.glob("extensions/*/hooks/hooks.json"))
    found = {path: _read(path) for path in files}
    config = {
        key: value for one in found.values() for key, value in one.get("hooksConfig", {}).items()
    }
    if config.get("enabled") is False:
        return None
    for path, settings in found.items():
        for group in settings.get("hooks", {}).get("BeforeTool", []):
            names = {hook.get("name") or hook.get("command") for hook in group.get("hooks", [])}
            if names.difference(config.get("disabled", [])):
                return (
                    f"{path} has a BeforeTool hook, which Gemini would skip in a bot's run. Put "
                    f'what it forbids in the bot\'s denied_tools, then set {WAIVER} = "1" in its env'
                )
    return None


def diagnose(settings: Settings, home: Path, checks: list[Check]) -> list[Check]:
    """Fail the check of each Gemini bot that would be refused."""
    objections = {
        f"bot {name}": objection({**os.environ, **bot.env}, home / (bot.cwd or ""))
        for name, bot in settings.bots.items()
        if bot.agent == GEMINI.name
    }
    return [
        Check(check.name, False, why) if check.ok and (why := objections.get(check.name)) else check
        for check in checks
    ]


def _read(path: Path) -> dict[str, Any]:
    try:
        settings: dict[str, Any] = jsonc.loads(common.read(path))
    except ValueError:  # Gemini loads no hook from it either
        return {}
    return settings
