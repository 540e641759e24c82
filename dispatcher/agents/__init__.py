"""One driver for each agent program: how to start a turn, and how to read what it came to."""

from dispatcher.agents.contract import Agent

AGENTS: dict[str, Agent] = {}
