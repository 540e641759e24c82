"""Build a temporary home for Gemini CLI: links to the user's own, plus one turn's settings.

Gemini has no flag for an MCP server, and it reads an extra settings file only if root owns it.
"""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import tomlkit

from bus.base import jsonc
from bus.base.agents import GEMINI
from dispatcher.agents import common
from dispatcher.agents.common import SERVER
from dispatcher.agents.contract import Turn

FOLDER = "gemini-home"
TRUSTED = "GEMINI_CLI_TRUSTED_FOLDERS_PATH"
# Gemini replaces `@name` in a prompt with any file of a like name, except after a custom command.
COMMAND = "crossbus-message"
PERSONA = "crossbus-persona.md"
# With nobody to ask, Gemini hides these tools, and no one learns that the model needed them.
# Under this rule the model sees them, and each call is denied.
SHOW_GUARDED_TOOLS = {
    "toolName": [*GEMINI.writing_tools, "run_shell_command", "web_fetch"],
    "argsPattern": ".",
    "modes": ["default"],
    "interactive": False,
    "decision": "ask_user",
    "priority": 0,
}
# With nobody to ask, a model that enters plan mode leaves it with every tool approved.
NO_PLAN_MODE = {
    "toolName": "enter_plan_mode",
    "interactive": False,
    "decision": "deny",
    "priority": 999,
}


def make(turn: Turn) -> dict[str, str | None]:
    """Make the home in the turn's folder, and return the environment that selects it."""
    home = turn.folder / FOLDER
    theirs, ours = GEMINI.folder(turn.env), home / ".gemini"
    (theirs / "tmp").mkdir(parents=True, exist_ok=True)  # sessions must outlive the turn's folder

    common.write(ours / "settings.json", json.dumps(_settings(turn, theirs)))
    common.write(ours / f"commands/{COMMAND}.toml", 'prompt = "A message follows."\n')
    if turn.persona:
        common.write(ours / PERSONA, turn.persona)
    for name in (".gemini", ".agents", ".env"):
        _link(theirs.parent / name, home / name)
    # Point at the user's own file, since a chat may add to it.
    trusted = turn.env.get(TRUSTED) or str(theirs / "trustedFolders.json")
    return {GEMINI.folder_variable: str(home), TRUSTED: trusted}


def _link(theirs: Path, ours: Path) -> None:
    if ours.is_symlink() or not theirs.exists():
        return
    if ours.is_dir():
        for entry in theirs.iterdir():
            _link(entry, ours / entry.name)
    elif not ours.exists():
        ours.symlink_to(theirs)


def _settings(turn: Turn, theirs: Path) -> dict[str, Any]:
    path = theirs / "settings.json"
    try:
        settings: dict[str, Any] = jsonc.loads(common.read(path))
    except ValueError as error:
        raise ValueError(f"{path} is not valid JSON: {error}") from None

    server = {**common.tool_server(turn), "timeout": common.TOOL_TIMEOUT * 1000, "trust": True}
    settings.setdefault("mcpServers", {})[SERVER] = server
    if allowed_servers := settings.get("mcp", {}).get("allowed"):
        allowed_servers.append(SERVER)
    settings.setdefault("tools", {}).setdefault("allowed", []).extend(turn.allowed_tools)
    rules = tomlkit.dumps({"rule": [SHOW_GUARDED_TOOLS, NO_PLAN_MODE, *_denials(turn)]})
    # Naming any policy turns the default folder off.
    policies = settings.get("policyPaths") or [str(theirs / "policies")]
    settings["policyPaths"] = [*policies, str(common.write(turn.folder / "policy.toml", rules))]
    if turn.persona:
        context = settings.setdefault("context", {})
        names = context.get("fileName") or "GEMINI.md"
        context["fileName"] = [*([names] if isinstance(names, str) else names), PERSONA]
    if not turn.memory:
        settings.setdefault("experimental", {})["autoMemory"] = False
    return settings


def _denials(turn: Turn) -> Iterator[dict[str, Any]]:
    """Yield deny rules for tools named as in `tools.allowed`: `run_shell_command(git push)`."""
    for tool in common.denied_tools(turn, GEMINI):
        name, _, prefix = tool.removesuffix(")").partition("(")
        narrowed = {"commandPrefix": prefix} if prefix and name == "run_shell_command" else {}
        yield {"toolName": name, **narrowed, "decision": "deny", "priority": 999}
