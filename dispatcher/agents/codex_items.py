"""Describe Codex's tool calls, for a transcript or for a person who must allow one."""

import json
import re
import shlex

from bus.base.permissions import PermissionRequest
from dispatcher.agents.events import Json, Send, ToolResult

# The model may choose the shell, so any other stays in the command for a person to see.
_SYSTEM_SHELL = re.compile(r"(/usr|/usr/local|/opt/homebrew)?/bin/(ba|z|da)?sh -l?c ")


def title(item: Json) -> str | None:
    """Return the tool and its main argument, or None for an item that is not a tool call."""
    match item["type"]:
        case "commandExecution":
            return f"Bash: {_script(item['command'])}"
        case "fileChange":
            return f"Edit: {', '.join(_paths(item))}"
        case "mcpToolCall":
            arguments = json.dumps(item["arguments"], ensure_ascii=False)
            return f"mcp__{item['server']}__{item['tool']}: {arguments}"
        case "collabAgentToolCall":
            return f"{item['tool']}: {item.get('prompt') or ', '.join(item['receiverThreadIds'])}"
        case "webSearch" | "imageView" | "imageGeneration" | "sleep":
            return f"{item['type']}: {item.get('query') or item.get('path') or ''}"
    return None


def result(item: Json) -> ToolResult:
    status = item.get("status", "completed")
    match item:
        case {"error": {"message": text}} | {"aggregatedOutput": str(text)}:
            pass
        case {"result": {"content": list(blocks)}}:
            text = "\n".join(block.get("text", "") for block in blocks)
        case _:
            text = status
    return ToolResult(text, status != "completed")


def request(id: str, call: Json) -> PermissionRequest | None:
    """Describe a call: its item, with the parameters of any request about it laid over that."""
    reason = call.get("reason")
    match call:
        case {"networkApprovalContext": {"host": host, "protocol": scheme}}:
            return PermissionRequest(id, "WebFetch", "fetch", (f"{scheme}://{host}",), reason or "")
        case {"kind": "writeStdin"}:
            typed = _lines(call.get("command"), reason)
            return PermissionRequest(id, "write_stdin", "other", detail=typed)
        case {"command": str(command)}:
            # Never `routine`: one that would leave the sandbox can look the same as any other.
            where = f"In {call.get('cwd')}, and it may run outside the sandbox"
            more = call.get("additionalPermissions")
            detail = _lines(reason, where, more and _dump(more))
            return PermissionRequest(id, "Bash", "command", (_script(command),), detail)
        case {"changes": changes}:
            return PermissionRequest(id, "Edit", "edit", _paths(call), "".join(map(_diff, changes)))
        case {"permissions": permissions}:
            detail = _lines(reason, _dump(permissions))
            return PermissionRequest(id, "more permissions", "other", detail=detail)
        case {"_meta": {"codex_approval_kind": "mcp_tool_call", "tool_name": tool} as meta}:
            name = f"mcp__{call['serverName']}__{tool}"
            return PermissionRequest(id, name, "other", detail=_dump(meta.get("tool_params")))
    return None


def response(asked: Json, allowed: bool) -> Send:
    """Answer a request. This allows only once, and a denial lets the turn go on."""
    decision = "accept" if allowed else "decline"
    result: Json
    match asked["method"]:
        case "item/commandExecution/requestApproval" | "item/fileChange/requestApproval":
            result = {"decision": decision}
        case "item/permissions/requestApproval":
            result = {"permissions": asked["params"]["permissions"] if allowed else {}}
        case "mcpServer/elicitation/request":
            result = {"action": decision, "content": {} if allowed else None}
        case "item/tool/requestUserInput":
            result = {"answers": {}}
        case _:
            return Send({"id": asked["id"], "error": {"code": -32601, "message": "Not supported"}})
    return Send({"id": asked["id"], "result": result})


def error_text(error: Json) -> str:
    return _lines(error["message"], error.get("additionalDetails"))


def _script(command: str) -> str:
    """Return a command as the model wrote it, without the shell that Codex puts around it."""
    words = shlex.split(command) if _SYSTEM_SHELL.match(command) else []
    return words[2] if len(words) == 3 else command


def _paths(item: Json) -> tuple[str, ...]:
    ends = ((change["path"], change["kind"].get("move_path")) for change in item["changes"])
    return tuple(path for pair in ends for path in pair if path)


def _diff(change: Json) -> str:
    """Return one file's part of a diff. For a new or deleted file Codex gives only the content."""
    path, kind, text = change["path"], change["kind"], change["diff"]
    if kind["type"] == "update":
        moved = kind.get("move_path")
        hunks = text.removesuffix(f"\n\nMoved to: {moved}")
        return f"--- {path}\n+++ {moved or path}\n{hunks}"
    old, new, sign = ("/dev/null", path, "+") if kind["type"] == "add" else (path, "/dev/null", "-")
    lines = text.removesuffix("\n").split("\n") if text else []
    return f"--- {old}\n+++ {new}\n" + "".join(f"{sign}{line}\n" for line in lines)


def _lines(*parts: str | None) -> str:
    return "\n".join(filter(None, parts))


def _dump(value: object) -> str:
    return json.dumps(value, indent=2, ensure_ascii=False)
