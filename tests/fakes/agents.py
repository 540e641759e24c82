"""The real agent programs, in a home of their own and pointed at the stand-in model.

    env = environment("claude", "hermes", home=tmp_path / "user", model=model)

`.ci/agents` installs the programs, and `.ci/offline pytest` runs the tests that use them.
"""

import json
import os
import shutil
import socket
from pathlib import Path

import pytest

NAMES = ("claude", "codex", "copilot", "gemini", "hermes", "acp")
ACP = ["opencode", "acp"]  # stands for any program that has no driver of its own
TOOLS = Path(os.environ.get("CROSSBUS_TOOLS") or Path.home() / ".cache/crossbus/tools")
PATH = f"{TOOLS / 'bin'}{os.pathsep}{os.environ['PATH']}"


def environment(*names, home, model):
    """The whole environment in which the named programs talk to `model` and to nothing else."""
    env = {"HOME": str(home), "PATH": PATH, "LANG": "C.UTF-8"}
    home.mkdir(parents=True, exist_ok=True)
    for name in names:
        require(name)
        env |= SET_UP[name](home, model.url)
    return env


def give_up(reason):
    """Skip the test, or fail it in CI, which installs all that the tests need."""
    (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(reason)


def require(name):
    """Skip the test, or fail it in CI, unless the program is here and cannot reach a network."""
    if not shutil.which(ACP[0] if name == "acp" else name, path=PATH):
        give_up(f"{name} is not installed: run .ci/agents")
    if any(interface != "lo" and interface not in IDLE for _, interface in socket.if_nameindex()):
        give_up(f"{name} calls outside hosts by itself: run the tests under .ci/offline")


# Tunnel devices that some kernels put, unconfigured, in every new network namespace.
IDLE = {"erspan0", "gre0", "gretap0", "ip6_vti0", "ip6gre0", "ip6tnl0", "ip_vti0", "sit0", "tunl0"}


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def claude(home, url):
    return {
        "ANTHROPIC_BASE_URL": url,
        "ANTHROPIC_API_KEY": "stand-in",
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        "CLAUDE_CODE_MAX_RETRIES": "0",
        "DISABLE_AUTOUPDATER": "1",
    }


def codex(home, url):
    config = f"""\
model = "stand-in"
model_provider = "stand-in"
check_for_update_on_startup = false
analytics.enabled = false
features.plugins = false

[model_providers.stand-in]
name = "stand-in"
base_url = "{url}/v1"
wire_api = "responses"
request_max_retries = 0
stream_max_retries = 0
"""
    write(home / ".codex/config.toml", config)
    return {}


def copilot(home, url):
    return {
        "COPILOT_OFFLINE": "true",
        "COPILOT_PROVIDER_BASE_URL": f"{url}/v1",
        "COPILOT_MODEL": "stand-in",
        # It unpacks itself on its first start, which is too slow to repeat for every test.
        "COPILOT_CACHE_HOME": str(TOOLS / "copilot-cache"),
    }


def gemini(home, url):
    settings = {
        "model": {"name": "stand-in"},
        "security": {"auth": {"selectedType": "gemini-api-key"}},
        "privacy": {"usageStatisticsEnabled": False},
        "general": {"enableAutoUpdate": False, "maxAttempts": 1},
    }
    write(home / ".gemini/settings.json", json.dumps(settings))
    return {"GOOGLE_GEMINI_BASE_URL": url, "GEMINI_API_KEY": "stand-in"}


def hermes(home, url, profile=None, **more):
    """Call it again for a named profile, or to add top-level keys to the config."""
    model = {"provider": "custom", "default": "stand-in", "context_length": 128_000}
    config = {
        "model": {**model, "base_url": f"{url}/v1", "api_key": "stand-in"},
        "agent": {"api_max_retries": 1},
        "security": {"tirith_enabled": False, "allow_lazy_installs": False},
    }
    folder = home / ".hermes/profiles" / profile if profile else home / ".hermes"
    write(folder / "config.yaml", json.dumps(config | more))  # JSON is YAML too
    return {}


def acp(home, url):
    provider = {
        "npm": "@ai-sdk/openai-compatible",
        "options": {"baseURL": f"{url}/v1", "apiKey": "stand-in"},
        "models": {"stand-in": {}, "chosen": {}},
    }
    config = {
        "model": "local/stand-in",
        "provider": {"local": provider},
        "permission": {"bash": "ask", "edit": "ask"},
    }
    write(home / ".config/opencode/opencode.json", json.dumps(config))
    return {"OPENCODE_DISABLE_MODELS_FETCH": "1", "OPENCODE_DISABLE_AUTOUPDATE": "1"}


SET_UP = {one.__name__: one for one in (claude, codex, copilot, gemini, hermes, acp)}
