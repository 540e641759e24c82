"""Adds Hermes's profiles to bus.toml as bots, and turns their old variables into settings."""

import os
from collections.abc import Iterator
from typing import Any

import tomlkit

from adapters.hermes import profiles
from adapters.hermes.profiles import Profile
from bus import settings
from bus.base.actor import OPERATOR, SYSTEM, bot_name
from bus.base.agents import HERMES
from bus.base.home import Home
from bus.errors import ConfigError, Invalid
from bus.settings import editing, kanban_context
from bus.settings.bots import BotSettings

TOKEN = "TELEGRAM_BOT_TOKEN"


def name_bots(home: Home, all_profiles: list[Profile]) -> dict[str, str]:
    """Choose a bot name for each profile. The result is keyed by profile name."""
    known = settings.load(home).bots
    bots: dict[str, str] = {}
    for profile in all_profiles:
        bots[profile.name] = _choose_name(profile, known, set(bots.values()))
    return bots


def enrol(home: Home, all_profiles: list[Profile], bots: dict[str, str]) -> list[str]:
    """Write the bots and settings to bus.toml. Return the lines to show the user."""
    known = settings.load(home).bots
    lines: list[str] = []

    def edit(document: tomlkit.TOMLDocument) -> None:
        for profile in all_profiles:
            name = bots[profile.name]
            lines.append(_add_bot(document, profile, name, known.get(name)))
        lines.extend(_import_variables(document, all_profiles))

    editing.change(home, edit)
    return lines


def _choose_name(profile: Profile, known: dict[str, BotSettings], taken: set[str]) -> str:
    own = [name for name, bot in known.items() if _runs_profile(bot, profile)]
    others = {name for name, bot in known.items() if bot.spawned and name not in own}
    taken = taken | others | {OPERATOR, SYSTEM.name}
    if not (chosen := profile.variables.get("CROSSBOT_BOT_NAME", "").strip()):
        names = [*sorted(own, key=lambda name: name != profile.name), profile.name]
        chosen = next((name for name in names if name not in taken), f"hermes-{profile.name}")
    try:
        if (name := bot_name(chosen)) in taken:
            raise Invalid(f"{name!r} is another bot's name.")
    except Invalid as error:
        raise ConfigError(f"{error} Set another CROSSBOT_BOT_NAME in {profile.env_file}.") from None
    return name


def _runs_profile(bot: BotSettings, profile: Profile) -> bool:
    return bot.agent == "hermes" and (bot.profile or "default") == profile.name


def _add_bot(document: Any, profile: Profile, name: str, existing: BotSettings | None) -> str:
    keys: dict[str, Any] = {}
    if not existing:
        keys = {"agent": "hermes", "profile": profile.name}
        keys["description"] = f"Hermes's {profile.name} profile"
        if profiles.root() != HERMES.folder({}):
            keys["env"] = _inline(HERMES_HOME=str(profiles.root()))
    if TOKEN in profile.variables and not (existing and existing.telegram):
        # The bus only sends with this token, as the profile's gateway receives.
        keys["telegram"] = _inline(token_file=str(profile.env_file), token_env=TOKEN, receive=False)
    for key, value in keys.items():
        editing.put(document, ["bots", name, key], value)
    how = "" if not existing or existing.spawned else ", which reads its own inbox as bus.toml says"
    return f"The profile {profile.name} is the bot {name}{how}."


def _import_variables(document: Any, all_profiles: list[Profile]) -> Iterator[str]:
    sources = {str(profile.env_file): profile.variables for profile in all_profiles}
    sources["the environment"] = dict(os.environ)
    texts: dict[str, list[str]] = {}
    for where, variables in sources.items():
        values, faults = kanban_context.parse_all(variables)
        yield from (f"Left out, from {where}: {fault}" for fault in faults.values())
        for variable in values:
            texts.setdefault(variable, []).append(variables[variable].strip())
    for variable, given in texts.items():
        table, key, convert = kanban_context.VARIABLES[variable]
        parsed = [kanban_context.parse_variable(variable, text) for text in given]
        if isinstance(parsed[0], dict):
            merged = {name: value for one in reversed(parsed) for name, value in one.items()}
            for name, value in merged.items():
                editing.put(document, [table, key, name], value)
            agreed, rule = all(one.items() <= merged.items() for one in parsed), "first"
        else:
            # The largest wins, so that nothing is deleted sooner than any profile asked.
            editing.put(document, [table, key], convert(max(given, key=float)))
            agreed, rule = len(set(parsed)) == 1, "largest"
        but = "" if agreed else f" The profiles disagree, so the {rule} was taken."
        yield f"{variable} is now {table}.{key}.{but}"


def _inline(**values: Any) -> Any:
    table = tomlkit.inline_table()
    table.update(values)
    return table
