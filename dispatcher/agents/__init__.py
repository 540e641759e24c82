"""One driver for each agent program, which starts a turn and reads its result."""

from importlib import import_module

from bus.base.agents import PROGRAMS
from dispatcher.agents.contract import Agent

AGENTS: dict[str, Agent] = {name: import_module(f"{__name__}.{name}") for name in sorted(PROGRAMS)}
