"""Describe Claude Code's tool calls, for a transcript or for a person who must allow one."""

import json
import os
from pathlib import Path

from bus.base.permissions import PermissionRequest
from dispatcher.agents import common
from dispatcher.agents.events import Json

_PATHS = ("file_path", "notebook_path", "path")
_MAIN_ARGUMENTS = ("command", "pattern", *_PATHS, "url", "query", "description")


def title(tool: str, arguments: Json) -> str:
    main = next(filter(None, map(arguments.get, _MAIN_ARGUMENTS)), None)
    return f"{tool}: {main or json.dumps(arguments, ensure_ascii=False)}"


def request(id: str, tool: str, arguments: Json, cwd: Path) -> PermissionRequest:
    named = next(filter(None, map(arguments.get, _PATHS)), "")
    path = os.path.join(cwd, os.path.expanduser(str(named)))  # noqa: PTH111, PTH118 (never raises)
    match tool, arguments:
        case "Bash", {"command": str(command)}:
            unsandboxed = arguments.get("dangerouslyDisableSandbox")
            detail = "Outside the sandbox" if unsandboxed else ""
            return PermissionRequest(id, tool, "command", (command,), detail)
        case "Edit", {"old_string": str(old), "new_string": str(new)}:
            scope = "Everywhere in the file:\n" if arguments.get("replace_all") else ""
            return PermissionRequest(id, tool, "edit", (path,), scope + common.diff(old, new))
        case "Write", {"content": str(content)}:
            return PermissionRequest(id, tool, "edit", (path,), common.diff("", content))
        case "NotebookEdit", _:
            return PermissionRequest(id, tool, "edit", (path,), _dump(arguments))
        case "Read" | "Glob" | "Grep", _:
            return PermissionRequest(id, "Read", "read", (path,))
        case "WebFetch", {"url": str(url)}:
            return PermissionRequest(id, tool, "fetch", (url,))
    return PermissionRequest(id, tool, "other", detail=_dump(arguments))


def _dump(arguments: Json) -> str:
    return json.dumps(arguments, indent=2, ensure_ascii=False)
