"""Finds Hermes's profiles, and reads and edits their .env and config.yaml."""

import os
import re
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from io import StringIO
from pathlib import Path
from typing import Any

from dotenv import dotenv_values
from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError
from ruamel.yaml.util import load_yaml_guess_indent

from adapters.journal import Journal
from bus.base.agents import HERMES
from bus.errors import ConfigError, NotFound


@dataclass(frozen=True)
class Profile:
    name: str
    folder: Path

    @property
    def env_file(self) -> Path:
        return self.folder / ".env"

    @property
    def config(self) -> Path:
        return self.folder / "config.yaml"

    @cached_property
    def variables(self) -> dict[str, str]:
        values = dotenv_values(stream=StringIO(_read(self.env_file)))
        return {name: value for name, value in values.items() if value}

    def old_outbox(self) -> Path:
        named = (self.variables | os.environ).get("MULTI_AGENT_TG_DB_PATH")
        return Path(named or self.folder / "data/multi_agent_tg_shared.db").expanduser()

    def config_with(self, *, enabled: Collection[str] = (), removed: Collection[str] = ()) -> str:
        """Return the text of config.yaml, with these plugins enabled or removed."""
        text = _read(self.config)
        yaml = _yaml()
        try:
            config, indent, offset = load_yaml_guess_indent(text, yaml=yaml)
        except YAMLError as error:
            raise ConfigError(f"{self.config} is not valid YAML: {error}") from None
        comments = f"{text.rstrip()}\n" if text and config is None else ""  # YAML would drop them
        config = {} if config is None else config
        plugins = self._get(self._checked(config, dict, "the file"), "plugins", dict)
        on, off = self._get(plugins, "enabled", list), self._get(plugins, "disabled", list)
        before = [*on], [*off]
        for names, unwanted in ((on, removed), (off, enabled)):
            for name in [name for name in names if name in unwanted]:
                names.remove(name)
        on.extend(name for name in enabled if name not in on)
        if before == (on, off):
            return text
        plugins["enabled"], config["plugins"] = on, plugins
        yaml.indent(sequence=indent or 2, offset=offset or 0)
        yaml.dump(config, output := StringIO())
        return comments + output.getvalue()

    def enabled_plugins(self) -> list[str]:
        config = _yaml().load(_read(self.config)) or {}
        return list(self._get(self._get(config, "plugins", dict), "enabled", list))

    def save_config(self, journal: Journal, text: str) -> None:
        if text != _read(self.config):
            journal.write(self.config, text)

    def _get(self, table: Any, key: str, kind: type) -> Any:
        return kind() if table.get(key) is None else self._checked(table[key], kind, key)

    def _checked(self, value: Any, kind: type, what: str) -> Any:
        if not isinstance(value, kind):
            shape = "a list" if kind is list else "a mapping"
            raise ConfigError(f"{self.config}: {what} should be {shape}.")
        return value


def root() -> Path:
    return HERMES.locate(HERMES.folder().absolute())[0]


def find() -> list[Profile]:
    """Return the default profile, then the named ones."""
    if not root().is_dir():
        raise NotFound(f"Hermes is not set up in {root()}. Run it once, or set HERMES_HOME.")
    named = [
        Profile(folder.name, folder)
        for folder in sorted(root().glob(f"{HERMES.profiles_folder}/*/"))
        if re.fullmatch(r"[a-z0-9][a-z0-9_-]*", folder.name) and folder.name != "default"
    ]
    return [Profile("default", root()), *named]


def _yaml() -> YAML:
    yaml = YAML()
    yaml.preserve_quotes = yaml.allow_duplicate_keys = True
    yaml.width = 2**20
    return yaml


def _read(file: Path) -> str:
    try:
        return file.read_text("utf-8-sig")
    except FileNotFoundError:
        return ""
    except UnicodeDecodeError:
        raise ConfigError(f"{file} is not UTF-8 text. Save it as UTF-8.") from None
