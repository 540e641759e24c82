"""Installing into Codex."""

from adapters.hooks.files import part
from adapters.hooks.installing import TIMEOUT, Program, Setup, folder


def _arrange(setup: Setup) -> None:
    config = folder("CODEX_HOME", ".codex")
    with setup.json(config / "hooks.json") as settings:
        setup.hooks(settings, timeout=TIMEOUT)
    with setup.toml(config / "config.toml") as settings, part(settings, "mcp_servers", {}) as table:
        setup.server(
            table,
            default_tools_approval_mode="approve",
            omit_tools_from=["deferred", "code_mode"],  # or newer models must search for them
            startup_timeout_sec=60,
        )
    setup.skill(config)


_PROGRAM = Program(
    "codex",
    "Codex",
    _arrange,
    "Trust the hooks when Codex asks at its next start, or with /hooks: until then it skips them.",
    "It may use the bus's tools without asking.",
)
install, remove = _PROGRAM.install, _PROGRAM.remove
