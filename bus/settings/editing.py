"""Read and edit single settings in bus.toml, keeping its comments."""

import tomllib
from collections.abc import Callable, Sequence
from importlib.resources import files
from typing import Any

import tomlkit
from tomlkit.exceptions import TOMLKitError

from bus import settings
from bus.base.actor import Actor, identify
from bus.base.files import save
from bus.base.home import Home
from bus.base.locks import locked
from bus.errors import ConfigError, NotFound, suggest
from bus.settings import permissions


def write_example(home: Home) -> bool:
    """Write the example bus.toml. Return False if the home already has one."""
    home.make()
    if home.config.exists():
        return False
    home.read_or_create(
        home.config.name, files("bus.settings").joinpath("example.toml").read_text("utf-8")
    )
    return True


def get(home: Home, key: str | None) -> Any:
    """Return the effective value, whether from the file, the environment or a default."""
    value: Any = settings.load(home).model_dump(mode="json", by_alias=True)
    if value["database_url"]:
        value["database_url"] = settings.without_password(value["database_url"])
    if identify().is_agent:  # a bot's variables may be its secrets
        for bot in value["bots"].values():
            bot["env"] = dict.fromkeys(bot["env"], "(hidden)")
    for part in _path(key) if key else ():
        known = value if isinstance(value, dict) else {}
        if (name := _spelling(known, part)) not in known:
            raise NotFound(f"There is no setting {key!r}. {suggest(part, known)}")
        value = known[name]
    return value


def set_from_text(home: Home, key: str, text: str) -> None:
    """Set a key to `text` read as TOML or, where the setting does not take that, as a string."""
    try:
        typed = tomllib.loads(f"value = {text}")["value"]
    except (ValueError, RecursionError):
        typed = text
    try:
        change(home, lambda document: put(document, _path(key), typed))
    except ConfigError as refusal:
        try:
            change(home, lambda document: put(document, _path(key), text))
        except ConfigError:
            raise refusal from None


def unset(home: Home, key: str) -> None:
    change(home, lambda document: put(document, _path(key), None))


def find(table: Any, path: Sequence[str]) -> Any:
    """Return the value at `path`, however the file spells its keys, or None."""
    for part in path:
        table = table.get(_spelling(table, part)) if isinstance(table, dict) else None
    return table


def put(table: Any, path: Sequence[str], value: Any) -> None:
    """Set the value at `path`, making tables on the way. None removes it."""
    name = _spelling(table, path[0])
    if len(path) > 1:
        if name not in table:
            if value is None:
                return
            inline = isinstance(table, tomlkit.items.InlineTable)
            table[name] = tomlkit.inline_table() if inline else tomlkit.table(len(path) > 2)
        if not isinstance(table[name], dict):
            raise ConfigError(f"{name} is a value, so it has no key {path[1]!r}.")
        put(table[name], path[1:], value)
    elif value is None:
        table.pop(name, None)
    elif isinstance(table, tomlkit.TOMLDocument) and name not in table and isinstance(value, str):
        # Appended, it would come between the first table and the comment above that.
        table.body.insert(0, (tomlkit.key(name), tomlkit.item(value)))
    else:
        table[name] = value


def change(
    home: Home, edit: Callable[[tomlkit.TOMLDocument], None], by: Actor | None = None
) -> None:
    """Apply an edit, unless the result is invalid or the actor may not make it.

    `by` defaults to whoever this process is.
    """
    actor = by or identify()
    home.make()
    try:
        with locked(home.path / "config.lock", patience=10):
            document = tomlkit.parse(before := settings.read(home))
            edit(document)
            text = tomlkit.dumps(document)
            settings.parse(text, "That would leave bus.toml wrong")
            if actor.is_agent:
                # Compare the files, as a variable could hide a change from the loaded settings.
                permissions.check_change(actor, tomlkit.parse(before).unwrap(), tomllib.loads(text))
            save(home.config, text, private=True)  # it may hold a password
    except (TOMLKitError, UnicodeEncodeError) as error:
        raise ConfigError(f"{home.config}: {error}") from None


def _path(key: str) -> list[str]:
    return [part.strip("\"'") for part in key.split(".")]


def _spelling(table: Any, name: str) -> str:
    """Return the key as the table already spells it."""
    plain = name.lower().removeprefix("@")
    return next((key for key in table if key.lower().removeprefix("@") == plain), name)
