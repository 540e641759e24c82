"""The Agent2Agent protocol. Its SDK is an extra, so this module and the services do not import it."""

from importlib.util import find_spec

from bus.errors import ConfigError


def require_sdk(setting: str) -> None:
    """Raise ConfigError, naming the setting that needs the SDK, unless it is installed."""
    if not find_spec("a2a"):
        raise ConfigError(
            f"{setting} needs the A2A SDK. "
            "Install Crossbus with its extra `a2a`: from a clone, `pip install '.[a2a]'`."
        )
