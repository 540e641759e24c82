"""One driver for each agent program: how to start a turn, and how to read what it came to."""

from importlib import import_module

from bus.base.agents import PROGRAMS
from dispatcher.agents.contract import Agent

AGENTS: dict[str, Agent] = {name: import_module(f"{__name__}.{name}") for name in sorted(PROGRAMS)}
