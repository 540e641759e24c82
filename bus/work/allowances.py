"""What a run's settings let it use without asking, and adding a rule to them."""

from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import tomlkit

from bus import settings
from bus.base import tool_rules
from bus.base.agents import PROGRAMS
from bus.base.states import Stage
from bus.errors import ConfigError
from bus.settings import Settings, editing
from bus.store.transaction import Tx
from bus.work.assignments import Assignment


class Place(NamedTuple):
    """The `allowed_tools` that count for a run: its bot's, or its stage's if that has any."""

    bot: str
    board: str
    stage: str | None

    def find(self, within: Settings) -> tuple[list[str], list[str]]:
        """Return the path of its table in bus.toml, and its rules."""
        stage = Stage.REFINE if self.stage == Stage.SPLIT else self.stage
        if stage and (rules := within.board_named(self.board).stage(stage).allowed_tools):
            return ["boards", self.board, "stages", stage], rules
        return ["bots", self.bot], within.bot(self.bot).allowed_tools

    def name(self, within: Settings) -> str:
        return ".".join([*self.find(within)[0], "allowed_tools"])


def allowed(job: Assignment) -> list[str]:
    """Return the run's allowing rules. A person who pressed Develop has permitted editing."""
    stage, writing = job.stage_settings, PROGRAMS[str(job.agent)].writing_tools
    rules = (stage and stage.allowed_tools) or job.settings.allowed_tools
    if job.stage is Stage.DEVELOP and not any(tool_rules.limits_editing(r, writing) for r in rules):
        return [*rules, *(writing or ["Edit(**)"])]
    return rules


def denied(job: Assignment) -> list[str]:
    stage = job.stage_settings
    return [*job.settings.denied_tools, *(stage.denied_tools if stage else ())]


def in_file(tx: Tx, place: Place) -> list[str]:
    """Return the rules that bus.toml has now, which the daemon may not have loaded yet."""
    with suppress(ConfigError):
        return place.find(settings.load(tx.home))[1]
    return place.find(tx.settings)[1]


def add(tx: Tx, place: Place, rules: Sequence[str]) -> None:
    """Add rules to bus.toml. Raises ConfigError or OSError if they would not take effect."""

    def edit(document: tomlkit.TOMLDocument) -> None:
        path, before = place.find(settings.parse(tomlkit.dumps(document)))
        if (table := editing.find(document, path)) is None:
            raise ConfigError(f"it has no [{'.'.join(path)}]")
        key = "allowed_tools" if editing.find(table, ["tools"]) is None else "tools"
        new = [rule for rule in rules if rule not in before]
        if isinstance(written := editing.find(table, [key]), list):
            written.extend(new)  # in place, which keeps its comments
        else:
            editing.put(table, [key], [*before, *new])
        if not set(rules) <= set(place.find(settings.parse(tomlkit.dumps(document)))[1]):
            raise ConfigError(f"a BUS_ variable overrides {'.'.join([*path, key])}")

    editing.change(tx.home, edit, tx.actor)
