"""One driver for each agent program: how to start a turn, and how to read what it came to."""

from dispatcher.agents import claude, codex, copilot, gemini, gemini_home, hermes
from dispatcher.agents.contract import Agent

AGENTS: dict[str, Agent] = {
    "claude": claude,
    "codex": codex,
    "copilot": copilot,
    "gemini": gemini,
    "hermes": hermes,
}
WRITING_TOOLS = {
    "claude": claude.WRITING_TOOLS,
    "copilot": copilot.WRITING_TOOLS,
    "gemini": gemini_home.WRITING_TOOLS,
}
