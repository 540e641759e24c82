"""Build a temporary home for Gemini CLI: links to the user's own, plus one turn's settings.

Gemini has no flag for an MCP server, and it reads an extra settings file only if root owns it.
"""

import json
import shlex
from collections.abc import Iterable, Iterator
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
PERSONA = "crossbus-persona.md"
HOOK_OUTPUT = "before-model.json"  # read before each call of the model, which it can stop
SEARCHING = ("grep_search", "read_many_files")  # these do not say which files they will show
# A policy sees a path only as the model spelt it, so the bus judges each read.
ASK_TO_READ = {
    "toolName": ["read_file", "run_shell_command"],
    "argsPattern": ".",  # with none, it runs `cat` and the like unasked
    "decision": "ask_user",
    "priority": 0,  # what the user's own policies deny stays denied
}
# Leaving plan mode changes what is approved, for the rest of the session.
NO_PLAN_MODE = {"toolName": "enter_plan_mode", "decision": "deny", "priority": 999}


def make(turn: Turn, *, headless: bool) -> dict[str, str | None]:
    """Make the home in the turn's folder, and return the environment that selects it."""
    home = turn.folder / FOLDER
    theirs, ours = GEMINI.folder(turn.env), home / ".gemini"
    (theirs / "tmp").mkdir(parents=True, exist_ok=True)  # sessions must outlive the turn's folder

    common.write(ours / "settings.json", json.dumps(_settings(turn, theirs, headless)))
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


def _settings(turn: Turn, theirs: Path, headless: bool) -> dict[str, Any]:
    path = theirs / "settings.json"
    try:
        settings: dict[str, Any] = jsonc.loads(common.read(path))
    except ValueError as error:
        raise ValueError(f"{path} is not valid JSON: {error}") from None

    rules = [
        {"mcpName": SERVER, "toolName": "*", "decision": "allow", "priority": 300},
        # Not `tools.allowed`, where a rule for one command denies all the others.
        *_rules(turn.allowed_tools, "allow", 300),
        *_rules(common.denied_tools(turn, GEMINI), "deny", 999),
        *_rules(common.asked_tools(turn, GEMINI), "ask_user", 998),
    ]
    if turn.denied_reads:
        rules += [ASK_TO_READ, *_rules(SEARCHING, "deny", 999)]
    if headless:
        rules.append(NO_PLAN_MODE)
        hook = {"type": "command", "command": shlex.join(["cat", str(turn.folder / HOOK_OUTPUT)])}
        settings.setdefault("hooks", {}).setdefault("BeforeModel", []).append({"hooks": [hook]})
        # On a terminal, a command could wait for keys that nobody will press.
        settings.setdefault("tools", {}).setdefault("shell", {})["enableInteractiveShell"] = False
    else:  # a run's server comes with its session: one in the settings would be started twice
        server = {**common.tool_server(turn), "timeout": common.TOOL_TIMEOUT * 1000}
        settings.setdefault("mcpServers", {})[SERVER] = server
    if allowed_servers := settings.get("mcp", {}).get("allowed"):
        allowed_servers.append(SERVER)
    policy = common.write(turn.folder / "policy.toml", tomlkit.dumps({"rule": rules}))
    # Naming any policy turns the default folder off.
    policies = settings.get("policyPaths") or [str(theirs / "policies")]
    settings["policyPaths"] = [*policies, str(policy)]
    if turn.folders:  # its tools refuse any path outside its workspace
        included = settings.setdefault("context", {}).setdefault("includeDirectories", [])
        included.extend(map(str, turn.folders))
    if turn.persona:
        context = settings.setdefault("context", {})
        names = context.get("fileName") or "GEMINI.md"
        context["fileName"] = [*([names] if isinstance(names, str) else names), PERSONA]
    if not turn.memory:
        settings.setdefault("experimental", {})["autoMemory"] = False
    return settings


def _rules(tools: Iterable[str], decision: str, priority: int) -> Iterator[dict[str, Any]]:
    """Yield rules for tools named as in `tools.allowed`: `run_shell_command(git push)`."""
    for tool in tools:
        name, _, prefix = tool.removesuffix(")").partition("(")
        narrowed = {"commandPrefix": prefix} if prefix and name == "run_shell_command" else {}
        yield {"toolName": name, **narrowed, "decision": decision, "priority": priority}
