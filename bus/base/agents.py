"""What each agent program can be asked for. The drivers are in dispatcher/agents."""

# A bot's other agent settings are refused, since the program would ignore them.
SETTINGS: dict[str, frozenset[str]] = {
    "claude": frozenset({"model", "persona", "allowed_tools", "denied_tools"}),
    "codex": frozenset({"model", "persona", "profile"}),
    "copilot": frozenset({"model", "persona", "allowed_tools", "denied_tools"}),
    "gemini": frozenset({"model", "persona", "allowed_tools", "denied_tools"}),
    "hermes": frozenset({"model", "persona", "profile"}),
}

# A budget in dollars cannot be trusted to stop the others. Hermes prices only models that it knows.
REPORTS_COST: frozenset[str] = frozenset({"claude"})
