"""Installs and removes the bus's hooks, MCP server and skill, for any agent program."""

import re
import shlex
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

from adapters.hooks.files import Changes, nested
from adapters.journal import all_or_nothing
from bus.app import open_store
from bus.base.agent_program import AgentProgram
from bus.base.agents import HOOKS, PROGRAMS
from bus.base.home import Home, bus_command
from dispatcher.agents.common import SERVER

TIMEOUT = 3  # seconds; the hook gives up long before, unless the machine is too busy to start it
SKILL = Path(__file__).with_name("SKILL.md")


class Setup(Changes):
    """Each method adds one thing to a program's settings, or removes it if not `installing`."""

    def __init__(self, host: str, home: Path, *, installing: bool) -> None:
        super().__init__()
        self.host = host
        self.folder = PROGRAMS[host].folder()
        self.events = HOOKS[host].events
        self.installing = installing
        self._home = home
        self._bus = shlex.join(["env", f"BUS_HOME={home}", *bus_command()])
        # Errors are ignored, so that an uninstalled `bus` does not disturb the session.
        self.command = f"{self._bus} hook {host} 2>/dev/null || true"

    def hooks(self, settings: Any, **options: Any) -> None:
        ours = {"type": "command", "command": self.command, **options} if self.installing else None
        with nested(settings, "hooks", {}) as events:
            for event in self.events:
                with nested(events, event, []) as groups:
                    if not self._keep_only(groups, ours) and ours:
                        groups.append({"hooks": [ours]})

    def server(self, servers: Any, **options: Any) -> None:
        present = servers.get(SERVER)
        if present is not None and not _is_our_server(present):
            if self.installing:
                raise ValueError(f"it has another MCP server named {SERVER!r}, so rename that one")
        elif self.installing:
            command, *args = *bus_command(), "mcp"
            entry = {**options, **(present or {})}  # the person's own choices stay
            env = {**entry.get("env", {}), "BUS_HOME": str(self._home)}
            entry |= {"command": command, "args": args, "env": env}
            if entry != present:
                servers[SERVER] = entry
        elif present is not None:
            del servers[SERVER]

    def list_entry(self, entries: list[Any], entry: str) -> None:
        if not self.installing:
            entries[:] = [other for other in entries if other != entry]
        elif entry not in entries:
            entries.append(entry)

    def skill(self) -> None:
        text = SKILL.read_text(encoding="utf-8").replace("{bus}", self._bus)
        self.replace(self.folder / "skills/crossbus/SKILL.md", text if self.installing else "")

    def _keep_only(self, groups: list[Any], ours: Any) -> bool:
        """Remove our hooks except `ours`, such as an older home's. Return whether it is there."""
        found = False
        for group in list(groups):
            hooks = group.get("hooks") if isinstance(group, dict) else None
            for hook in list(hooks) if isinstance(hooks, list) else ():
                if hook == ours and not found:
                    found = True
                elif isinstance(hook, dict) and self._is_our_hook(hook):
                    group["hooks"].remove(hook)
                    if not hooks:
                        groups.remove(group)
        return found

    def _is_our_hook(self, hook: dict[str, Any]) -> bool:
        pattern = rf"(env .*)?(\S*\bbus'?|adapters\.cli) hook {self.host}( 2>/dev/null \|\| true)?"
        return bool(re.fullmatch(pattern, str(hook.get("command")), re.DOTALL))


class Installer:
    def __init__(
        self, program: AgentProgram, configure: Callable[[Setup], None], *advice: str
    ) -> None:
        self._host = program.name
        self._title = program.title
        self._configure = configure
        self._advice = advice

    def install(self, home: Path) -> list[str]:
        self._configure(setup := Setup(self._host, home, installing=True))
        with all_or_nothing() as journal:
            files = setup.apply(journal)
            if not Home(home).exists():  # creating it would take longer than a hook may
                open_store(Home(home)).close()
        lines = [f"Wrote {file}" for file in files] or ["All was in place already."]
        lines.append(f"{self._title} has the hooks, tools and skill of the bus in {home}.")
        lines.append(f"Start new {self._title} sessions: those that are open do not have them.")
        lines += self._advice
        if not shutil.which(self._host):
            lines.append(f"Note that `{self._host}` is not on your PATH.")
        lines.append("Keep `bus serve` running (`bus install systemd`), which makes hooks quick.")
        return lines

    def remove(self, home: Path) -> list[str]:
        self._configure(setup := Setup(self._host, home, installing=False))
        with all_or_nothing() as journal:
            files = setup.apply(journal)
        if not files:
            return [f"{self._title} has nothing of the bus's to remove."]
        lines = [f"{'Changed' if file.exists() else 'Removed'} {file}" for file in files]
        return [*lines, f"New {self._title} sessions are off the bus. Their cards stay."]


def _is_our_server(entry: Any) -> bool:
    if not isinstance(entry, dict) or not isinstance(args := entry.get("args"), list):
        return False
    words = " ".join(map(str, [entry.get("command"), *args]))
    return bool(re.search(r"(^|[/ ])(bus|adapters\.cli) mcp$", words))
