"""What each agent program can be asked for. The drivers are in dispatcher/agents."""

# A bot's other agent settings are refused, since the program would ignore them.
SETTINGS: dict[str, frozenset[str]] = {
    "claude": frozenset({"model", "persona", "allowed_tools", "denied_tools"}),
    "codex": frozenset({"model", "persona", "profile"}),
    "copilot": frozenset({"model", "persona", "allowed_tools", "denied_tools"}),
    "gemini": frozenset({"model", "persona", "allowed_tools", "denied_tools"}),
    "hermes": frozenset({"model", "persona", "profile"}),
}

# The others report only tokens, so a budget in dollars could never stop them.
REPORTS_COST: frozenset[str] = frozenset({"claude"})
