"""Installs and removes the bus's hooks, MCP server and skill, for any agent program."""

import re
import shlex
import shutil
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from adapters.hooks.files import Changes, nested, read
from adapters.journal import all_or_nothing
from bus.app import open_store
from bus.base.agent_program import AgentProgram
from bus.base.agents import HOOKS, PROGRAMS
from bus.base.home import Home, bus_command
from bus.core.hosts import Check
from bus.errors import ConfigError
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
        self._skill = self.folder / "skills/crossbus/SKILL.md"
        self._bus = shlex.join(["env", f"BUS_HOME={home}", *bus_command()])
        # Errors are ignored, so that an uninstalled `bus` does not disturb the session.
        self.command = f"{self._bus} hook {host} 2>/dev/null || true"
        self.wait_command = f"{self._bus} hook {host} --wait 2>/dev/null"

    def hooks(self, settings: Any, **options: Any) -> None:
        hook = {"type": "command", "command": self.command, **options}
        pattern = rf"(env .*)?(\S*\bbus'?|adapters\.cli) hook {self.host}( 2>/dev/null \|\| true)?"
        self.hook(settings, self.events, hook, pattern)

    def hook(self, settings: Any, names: Iterable[str], hook: Any, pattern: str) -> None:
        """Add a hook to some events, in place of any whose command matches `pattern`."""
        ours = hook if self.installing else None
        with nested(settings, "hooks", {}) as events:
            for event in names:
                with nested(events, event, []) as groups:
                    if not self._keep_only(groups, ours, pattern) and ours:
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
        self.replace(self._skill, text if self.installing else "")

    def is_installed(self) -> bool:
        """Whether the program is connected to this home, which its skill then names."""
        return f"{shlex.quote(f'BUS_HOME={self._home}')} " in read(self._skill)

    def _keep_only(self, groups: list[Any], ours: Any, pattern: str) -> bool:
        """Remove our hooks except `ours`, such as an older home's. Return whether it is there."""
        found = False
        for group in list(groups):
            hooks = group.get("hooks") if isinstance(group, dict) else None
            for hook in list(hooks) if isinstance(hooks, list) else ():
                if hook == ours and not found:
                    found = True
                elif isinstance(hook, dict) and re.fullmatch(
                    pattern, str(hook.get("command")), re.S
                ):
                    group["hooks"].remove(hook)
                    if not hooks:
                        groups.remove(group)
        return found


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

    def diagnose(self, home: Path) -> list[Check]:
        """Say if an older release installed it, without the waiter."""
        setup = Setup(self._host, home, installing=True)
        with suppress(ConfigError):  # the program's settings are not the bus's health
            if setup.is_installed():
                self._configure(setup)
        if not setup.adds(f"hook {self._host} --wait"):
            return []
        advice = f"Run `bus install {self._host}` again, so that news can wake an idle session."
        return [Check(self._host, True, advice)]


def _is_our_server(entry: Any) -> bool:
    if not isinstance(entry, dict) or not isinstance(args := entry.get("args"), list):
        return False
    words = " ".join(map(str, [entry.get("command"), *args]))
    return bool(re.search(r"(^|[/ ])(bus|adapters\.cli) mcp$", words))
