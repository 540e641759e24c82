"""Gives each command in a gateway's terminal the bot and chat of the session that runs it.

All of a gateway's sessions share one terminal. Hermes starts each command with the right
variables, then overwrites them with those it saved from the last command, whoever ran that. Tool
middleware could only change the command's text, which approvals match and people read, so this
wraps the step after them.
"""

import logging
import shlex
from importlib import import_module
from typing import Any

from adapters.hermes.link import Link

log = logging.getLogger("crossbus")


def register(link: Link) -> None:
    try:
        local = import_module("tools.environments.local")
        context = import_module("gateway.session_context")
        inject, wrap = local._inject_session_context_env, local.LocalEnvironment._wrap_command
        run_env, in_a_gateway = local._make_run_env, context.session_context_engaged
        names = ["BUS_BOT", "CROSSBOT_BOT_NAME", "HERMES_HOME", *context._VAR_MAP]
    except (ImportError, AttributeError) as error:
        log.warning("In a gateway's terminal, `bus` may act for the wrong chat: %s", error)
        return

    def add_session(env: dict[str, str]) -> None:
        """Hermes calls this for background commands too."""
        inject(env)
        if in_a_gateway():
            env["BUS_BOT" if env.get("BUS_BOT") else "CROSSBOT_BOT_NAME"] = link.bot()

    def wrap_command(terminal: Any, command: str, cwd: str) -> Any:
        if in_a_gateway():
            env = run_env(terminal.env)
            values = shlex.join(f"{name}={env[name]}" for name in names if name in env)
            command = f"unset {shlex.join(names)}; export {values}; {command}"
        return wrap(terminal, command, cwd)

    vars(local)["_inject_session_context_env"] = add_session
    local.LocalEnvironment._wrap_command = wrap_command
