"""The installer for Gemini CLI."""

from adapters.hooks.files import nested
from adapters.hooks.installing import TIMEOUT, Installer, Setup
from bus.base.agents import GEMINI


def _configure(setup: Setup) -> None:
    with setup.json(setup.folder / "settings.json") as settings:
        setup.hooks(settings, name="crossbus", timeout=TIMEOUT * 1000)
        with nested(settings, "mcpServers", {}) as servers:
            setup.server(servers, trust=True)
    setup.skill()


_INSTALLER = Installer(
    GEMINI,
    _configure,
    "Gemini runs them only in folders that you trust, and may use the bus's tools without asking.",
)
install, remove = _INSTALLER.install, _INSTALLER.remove
