"""Read the tool calls of the Agent Client Protocol, which a program describes bit by bit."""

import json
import os
import shlex
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from bus.base.permissions import PermissionRequest
from dispatcher.agents import common
from dispatcher.agents.events import Json

KINDS: dict[str, Literal["command", "edit", "read", "fetch"]] = {
    "execute": "command",
    **dict.fromkeys(("edit", "delete", "move"), "edit"),
    **dict.fromkeys(("read", "search"), "read"),
    "fetch": "fetch",
}
TOOLS = {"command": "Bash", "edit": "Edit", "read": "Read", "fetch": "WebFetch"}


@dataclass
class Call:
    """All that is known of one call. Later updates may rename it, so the first name is kept."""

    cwd: Path
    name: str = ""
    kind: str = ""
    status: str = "pending"
    arguments: Json = field(default_factory=dict)
    latest: Json = field(default_factory=dict)  # the last value of each field
    announced: bool = False
    routine: bool = False  # it is asked about only because the bus had the program ask

    def update(self, fields: Json) -> None:
        self.latest |= {key: value for key, value in fields.items() if value is not None}
        self.name = self.name or fields.get("title") or ""
        self.kind = self.kind or fields.get("kind") or ""
        self.status = fields.get("status") or self.status
        if isinstance(arguments := fields.get("rawInput"), dict):
            self.arguments |= arguments

    @property
    def is_described(self) -> bool:
        """Whether its arguments have come. opencode announces a call before the model gives them."""
        return self.status != "pending" or bool(self.arguments.keys() - {"cwd"})

    @property
    def is_finished(self) -> bool:
        return self.status in ("completed", "failed")

    @property
    def title(self) -> str:
        kind = KINDS.get(self.kind)
        if kind and (targets := self._targets()):
            return f"{TOOLS[kind]}: {', '.join(targets)}"
        return self.name

    @property
    def output(self) -> str:
        texts = [part["content"].get("text", "") for part in self._content("content")]
        raw = self.latest.get("rawOutput")
        said = raw.get("message") or raw.get("content") if isinstance(raw, dict) else raw
        return "\n".join(texts) or (said if isinstance(said, str) else "")

    def request(self, id: str) -> PermissionRequest:
        kind, targets = KINDS.get(self.kind), self._targets()
        if not kind:
            return PermissionRequest(id, self.name or "a tool", "other", (), self._detail())
        if kind == "edit" and (diff := self._diff()):
            return PermissionRequest(id, TOOLS[kind], kind, targets, diff)
        detail = self._detail() if targets else f"{self.name}\n{self._detail()}".strip()
        routine = self.routine and bool(targets)
        return PermissionRequest(id, TOOLS[kind], kind, targets, detail, routine)

    def _targets(self) -> tuple[str, ...]:
        """Never taken from the title, which may be the model's own account of the call."""
        if self.kind in ("execute", "fetch"):
            target = self.arguments.get("command" if self.kind == "execute" else "url")
            return (shlex.join(target) if isinstance(target, list) else target,) if target else ()
        places = [*self.latest.get("locations", []), *self._content("diff")]
        paths = (os.path.normpath(self.cwd / place["path"]) for place in places)
        return tuple(dict.fromkeys(paths))

    def _detail(self) -> str:
        shown = ("command", "commands", "url") if self.kind in ("execute", "fetch") else ()
        rest = {key: value for key, value in self.arguments.items() if key not in shown}
        return json.dumps(rest, ensure_ascii=False) if rest else self.output

    def _diff(self) -> str:
        if isinstance(diff := self.arguments.get("diff"), str):
            return diff.lstrip("\n")
        return "\n".join(
            f"{part['path']}\n{common.diff(part.get('oldText') or '', part.get('newText') or '')}"
            for part in self._content("diff")
        )

    def _content(self, kind: str) -> list[Json]:
        return [part for part in self.latest.get("content", []) if part.get("type") == kind]
