"""All that the worker imports from Hermes, which promises to keep none of it."""

import sys
from importlib.util import find_spec
from pkgutil import resolve_name
from typing import Any

INTERNALS = {
    "main": "hermes_cli.main:main",  # importing this reads --profile, so it comes first
    "setup": "hermes_cli.cli_agent_setup_mixin:CLIAgentSetupMixin",
    "build_agent": "hermes_cli.cli_agent_setup_mixin:CLIAgentSetupMixin._init_agent",
    "config": "hermes_cli.config:load_config",
    "context": "hermes_cli.plugins:PluginContext",
    "manifest": "hermes_cli.plugins:PluginManifest",
    "plugins": "hermes_cli.plugins:get_plugin_manager",
    "tools_in": "tools.registry:registry.get_tool_names_for_toolset",
    "on_approval": "tools.terminal_tool:set_approval_callback",
    "mask": "agent.redact:redact_sensitive_text",
    "resolve_path": "tools.file_tools:_resolve_path_for_task",
    "await_subagents": "gateway.session_context:declare_stateless_channel",
    "steer": "run_agent:AIAgent.steer",
}


def hermes(name: str) -> Any:
    """Import one of `INTERNALS`, or exit with the reason. Some read the options as they load."""
    try:
        return resolve_name(INTERNALS[name])
    except (ImportError, AttributeError) as error:
        if not find_spec("hermes_cli"):
            sys.exit(
                f"Crossbus cannot drive Hermes, which is not installed in {sys.executable}."
                " In the bot's env, set HERMES_PYTHON to the Python that runs it."
            )
        version = resolve_name("hermes_cli:__version__")
        sys.exit(
            f"Crossbus cannot drive Hermes {version}, as {INTERNALS[name]} does not load ({error})."
            " Upgrade Crossbus, or install Hermes 0.19."
        )


def check() -> None:
    for name in INTERNALS:
        hermes(name)
