"""What installing into any of the programs has in common."""

import re
import shlex
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

from adapters.hooks.files import Changes, part
from adapters.journal import all_or_nothing
from bus.app import open_store
from bus.base.agent_program import AgentProgram
from bus.base.agents import HOOKS, PROGRAMS
from bus.base.home import Home, bus_command
from dispatcher.agents.common import SERVER

TIMEOUT = 3  # seconds; the hook gives up long before, unless the machine is too busy to start it
SKILL = Path(__file__).with_name("SKILL.md")


class Setup(Changes):
    """Each method puts one thing in place or, with `wanted` false, takes it away."""

    def __init__(self, host: str, home: Path, *, wanted: bool) -> None:
        super().__init__()
        self.host = host
        self.folder = PROGRAMS[host].folder()
        self.events = HOOKS[host].events
        self.wanted = wanted
        self._home = home
        self._bus = shlex.join(["env", f"BUS_HOME={home}", *bus_command()])
        # Even a `bus` that has been uninstalled must not trouble the session.
        self.command = f"{self._bus} hook {host} 2>/dev/null || true"

    def hooks(self, settings: Any, **options: Any) -> None:
        ours = {"type": "command", "command": self.command, **options}
        with part(settings, "hooks", {}) as events:
            for event in self.events:
                with part(events, event, []) as groups:
                    if not self._keep_only(groups, ours if self.wanted else None) and self.wanted:
                        groups.append({"hooks": [ours]})

    def server(self, servers: Any, **options: Any) -> None:
        present = servers.get(SERVER)
        if present is not None and not _is_our_server(present):
            if self.wanted:
                raise ValueError(f"it has another MCP server named {SERVER!r}, so rename that one")
        elif self.wanted:
            command, *args = *bus_command(), "mcp"
            entry = {**options, **(present or {})}  # the person's own choices stay
            env = {**entry.get("env", {}), "BUS_HOME": str(self._home)}
            entry |= {"command": command, "args": args, "env": env}
            if entry != present:
                servers[SERVER] = entry
        elif present is not None:
            del servers[SERVER]

    def listed(self, entries: list[Any], entry: str) -> None:
        if not self.wanted:
            entries[:] = [other for other in entries if other != entry]
        elif entry not in entries:
            entries.append(entry)

    def skill(self) -> None:
        text = SKILL.read_text(encoding="utf-8").replace("{bus}", self._bus)
        self.own(self.folder / "skills/crossbus/SKILL.md", text if self.wanted else "")

    def _keep_only(self, groups: list[Any], ours: Any) -> bool:
        """Drop our other hooks, such as an older home's. Says whether `ours` is there."""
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
        shape = rf"(env .*)?(\S*\bbus'?|adapters\.cli) hook {self.host}( 2>/dev/null \|\| true)?"
        return bool(re.fullmatch(shape, str(hook.get("command")), re.DOTALL))


class Installer:
    def __init__(
        self, program: AgentProgram, arrange: Callable[[Setup], None], *advice: str
    ) -> None:
        self._host = program.name
        self._name = program.title
        self._arrange = arrange
        self._advice = advice

    def install(self, home: Path) -> list[str]:
        self._arrange(setup := Setup(self._host, home, wanted=True))
        with all_or_nothing() as journal:
            files = setup.apply(journal)
            if not Home(home).exists():  # which takes longer than a hook has
                open_store(Home(home)).close()
        lines = [f"Wrote {file}" for file in files] or ["All was in place already."]
        lines.append(f"{self._name} has the hooks, tools and skill of the bus in {home}.")
        lines.append(f"Start new {self._name} sessions: those that are open do not have them.")
        lines += self._advice
        if not shutil.which(self._host):
            lines.append(f"Note that `{self._host}` is not on your PATH.")
        lines.append("Keep `bus serve` running (`bus install systemd`), which makes hooks quick.")
        return lines

    def remove(self, home: Path) -> list[str]:
        self._arrange(setup := Setup(self._host, home, wanted=False))
        with all_or_nothing() as journal:
            files = setup.apply(journal)
        if not files:
            return [f"{self._name} has nothing of the bus's to remove."]
        lines = [f"{'Changed' if file.exists() else 'Removed'} {file}" for file in files]
        return [*lines, f"New {self._name} sessions are off the bus. Their cards stay."]


def _is_our_server(entry: Any) -> bool:
    if not isinstance(entry, dict) or not isinstance(args := entry.get("args"), list):
        return False
    words = " ".join(map(str, [entry.get("command"), *args]))
    return bool(re.search(r"(^|[/ ])(bus|adapters\.cli) mcp$", words))
