"""Turn a bot's settings into those of a Codex thread.

A bot's `args` are those of `codex exec`. The app server takes almost none of them, and no profile.
"""

import argparse
import json
from functools import reduce
from pathlib import Path
from typing import Any, NoReturn

import tomlkit
from tomlkit.exceptions import TOMLKitError

from bus.base.agents import CODEX
from dispatcher.agents import common
from dispatcher.agents.common import SERVER
from dispatcher.agents.contract import Turn
from dispatcher.agents.events import Json

NO_SANDBOX = "danger-full-access"
READ_ONLY = "crossbus-read-only"  # a permission profile
LOCAL_MODELS = {"ollama": "gpt-oss:20b", "lmstudio": "openai/gpt-oss-20b"}  # as for `--oss`
PATH_KEYS = ("_file", "_dir", "_json", "writable_roots")  # how the keys that hold paths end
NOT_SHELL = ("mcp__", "WebFetch", "Read")  # how the rules for neither commands nor edits begin
DEFAULTS = {
    "approval_policy": "on-request",
    "approvals_reviewer": "user",
    "features": {"goals": False},  # with a goal it takes turns by itself, outside any run
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise ValueError(f"Codex cannot run as a bot with these args: {message}")


def parse(turn: Turn) -> argparse.Namespace:
    parser = _Parser(add_help=False, allow_abbrev=False)
    add = parser.add_argument
    add("-c", "--config", action="append", default=[])
    add("--enable", dest="config", action="append", type="features.{}=true".format)
    add("--disable", dest="config", action="append", type="features.{}=false".format)
    add("-m", "--model", default=turn.model)
    add("-p", "--profile", default=turn.profile)
    add("-s", "--sandbox", choices=("read-only", "workspace-write", NO_SANDBOX))
    add("--full-auto", dest="sandbox", action="store_const", const="workspace-write")
    add("--dangerously-bypass-approvals-and-sandbox", "--yolo", dest="bypass", action="store_true")
    add("-C", "--cd")
    add("--add-dir", action="append", default=[])
    add("-i", "--image", action="extend", nargs="+", default=[])
    add("--local-provider", choices=LOCAL_MODELS)
    for flag in ("--output-schema", "--thread-source", "--color"):
        add(flag)
    for flag in ("--approve-for-me", "--dangerously-bypass-hook-trust", "--oss", "--ephemeral"):
        add(flag, action="store_true")
    for flag in ("--strict-config", "--json", "--skip-git-repo-check"):
        add(flag, action="store_true")
    return parser.parse_args(turn.args)


def bus_config(turn: Turn, profile: str | None) -> Json:
    """Return the settings that the bus needs, by their dotted keys."""
    server = {
        **common.tool_server(turn),
        "enabled": True,
        "required": True,  # or a slow start would leave the turn without the bus's tools
        "omit_tools_from": ["deferred", "code_mode"],  # or newer models must search for them
        "default_tools_approval_mode": "approve",
        "startup_timeout_sec": common.START_TIMEOUT,
        "tool_timeout_sec": common.TOOL_TIMEOUT,
    }
    config = {f"mcp_servers.{SERVER}.{key}": value for key, value in server.items()}
    if turn.read_only or not profile:  # a profile chooses its own sandbox
        config["sandbox_mode"] = "read-only" if turn.read_only else "workspace-write"
    if turn.persona:
        config["developer_instructions"] = turn.persona
    if not turn.memory:
        config["features.memories"] = False
    return config


def read_profile(turn: Turn, name: str | None) -> Json:
    """Return a profile's settings. A missing one is an error: its limits would not apply.

    They go to the thread, so they outrank a project's config, and cannot change how Codex logs in.
    """
    if not name:
        return {}
    path = CODEX.folder(turn.env) / f"{name}.config.toml"
    if not path.is_file():
        raise ValueError(f"Codex has no profile {name!r}: {path} does not exist")
    return dict(_anchor(_read_toml(path), path.parent))


def thread_settings(turn: Turn, args: argparse.Namespace) -> Json:
    """Return the parameters that `thread/start` and `thread/resume` share."""
    overrides = [*bus_config(turn, args.profile).items(), *map(_override, args.config)]
    layers = [DEFAULTS, read_profile(turn, args.profile), *(_nest(*each) for each in overrides)]
    config = reduce(_merge, layers)
    sandbox, model = args.sandbox, args.model
    if args.approve_for_me:
        sandbox, config["approvals_reviewer"] = "workspace-write", "auto_review"
    if args.bypass:
        sandbox, config["approval_policy"] = NO_SANDBOX, "never"
    if args.dangerously_bypass_hook_trust:
        config["bypass_hook_trust"] = True
    if args.oss:  # this only chooses the provider, and downloads no model
        config["model_provider"] = provider = args.local_provider or _oss_provider(turn, config)
        model = model or LOCAL_MODELS.get(provider)
    # Those who turn the sandbox off may be on a machine where it cannot start.
    if turn.read_only and (sandbox or config["sandbox_mode"]) != NO_SANDBOX:
        sandbox = "read-only"
    if turn.denied_tools:  # the bus can deny only what it is asked about
        config["approvals_reviewer"], config["approval_policy"] = "user", "on-request"
        # This asks about every command, so a stage that asks no person could not even read.
        if sandbox != "read-only" and not all(r.startswith(NOT_SHELL) for r in turn.denied_tools):
            config["approval_policy"] = "untrusted"
    folders = [args.cd or ".", *args.add_dir]
    confinement = {"sandbox": sandbox}
    if turn.folders:
        folders.append(turn.folders.out)
        if (sandbox or config.get("sandbox_mode")) == "read-only":  # where no root is writable
            only_out = {"extends": ":read-only", "filesystem": {str(turn.folders.out): "write"}}
            config = _merge(config, {"permissions": {READ_ONLY: only_out}})
            confinement = {"permissions": READ_ONLY}
    return {
        # A resumed thread would keep its old values of these five.
        "model": model,
        **confinement,
        "approvalPolicy": config.pop("approval_policy"),
        "approvalsReviewer": config.pop("approvals_reviewer"),
        "runtimeWorkspaceRoots": [str((turn.cwd / folder).resolve()) for folder in folders],
        "config": config,
    }


def output_schema(turn: Turn, args: argparse.Namespace) -> Any:
    try:
        return args.output_schema and json.loads((turn.cwd / args.output_schema).read_bytes())
    except (OSError, ValueError) as error:
        raise ValueError(f"Cannot read --output-schema {args.output_schema}: {error}") from None


def has_proxy(turn: Turn, config: Json) -> bool:
    """Whether the settings name a stand-in for OpenAI's API, which may need no login."""
    own = common.read(CODEX.folder(turn.env) / "config.toml")
    return "openai_base_url" in config or "openai_base_url" in own


def _oss_provider(turn: Turn, config: Json) -> str:
    own = _read_toml(CODEX.folder(turn.env) / "config.toml")
    if not (provider := (own | config).get("oss_provider")):
        raise ValueError("--oss needs --local-provider, or oss_provider in Codex's config.toml")
    return str(provider)


def _read_toml(path: Path) -> Json:
    try:
        return tomlkit.parse(common.read(path)).unwrap()
    except TOMLKitError as error:
        raise ValueError(f"{path} is not valid TOML: {error}") from None


def _anchor(value: Any, folder: Path, key: str = "") -> Any:
    """Make a profile's paths absolute. They start from its folder, which Codex is not told."""
    match value:
        case dict():
            return {name: _anchor(each, folder, name) for name, each in value.items()}
        case list():
            return [_anchor(each, folder, key) for each in value]
        case str() if key.endswith(PATH_KEYS) and not value.startswith("~"):
            return str(folder / value)
    return value


def _override(text: str) -> tuple[str, Any]:
    """Parse the argument of `-c`. Its value is TOML, or else a string."""
    key, equals, value = map(str.strip, text.partition("="))
    if not (key and equals):
        raise ValueError(f"Codex's -c takes KEY=VALUE, not {text!r}")
    try:
        return key, tomlkit.parse(f"value = {value}").unwrap()["value"]
    except TOMLKitError:
        return key, value.strip("\"'")


def _nest(key: str, value: Any) -> Json:
    first, dot, rest = key.partition(".")
    return {first: _nest(rest, value) if dot else value}


def _merge(lower: Any, upper: Any) -> Any:
    if not (isinstance(lower, dict) and isinstance(upper, dict)):
        return upper
    return lower | {key: _merge(lower.get(key), value) for key, value in upper.items()}
