"""The plugin's connection to the bus. Installed copies of `loader.py` name `Link` and `Pins`."""

import json
import os
import subprocess
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

from adapters.client import Client
from bus import errors
from bus.base.actor import Actor, bot_name, with_chat
from bus.base.agents import HERMES
from bus.base.git import project_root
from bus.base.home import Home
from bus.base.wire import WAIT_SLICE, WRITE_TIMEOUT
from bus.compat import kanban_api
from bus.errors import BusError, ConfigError, Unreachable


class Pins(NamedTuple):
    """The contents of pins.json, which `bus install hermes` writes beside the plugin."""

    home: str
    python: str  # an interpreter that has the bus's libraries
    packages: str  # the folder that holds `bus` and `adapters`
    bots: dict[str, str]  # by profile


def session_variable(name: str, default: str = "") -> str:
    """Read a session's variable. A gateway serves many chats, so these are not in `environ`."""
    try:
        from gateway.session_context import get_session_env  # type: ignore[import-not-found]
    except ImportError:
        return os.environ.get(name, default)
    return str(get_session_env(name, default))


def old_variables() -> dict[str, str]:
    return {name: text for name, text in os.environ.items() if name.startswith("KANBAN_CONTEXT_")}


class Link:
    def __init__(self, pins: Pins) -> None:
        self.pins = pins
        self.run = os.environ.get("BUS_RUN")
        self.home = Home(os.environ.get("BUS_HOME", pins.home) if self.run else pins.home)
        # Not `_profile()`: one gateway may load the plugin once for each of its profiles.
        self._launch_profile = HERMES.locate(HERMES.folder())[1]

    def bot(self, profile: str | None = None) -> str:
        """Return a profile's bot. Variables name it only for the profile that launched Hermes."""
        profile = profile or _profile()
        named = os.environ.get("BUS_BOT") or os.environ.get("CROSSBOT_BOT_NAME")
        own = profile == self._launch_profile and named
        return bot_name(own or self.pins.bots.get(profile, profile))

    def client(self, session: str | None = None) -> "PluginClient":
        session = session or session_variable("HERMES_SESSION_ID") or None
        in_a_chat = session_variable("HERMES_SESSION_CHAT_ID")  # a gateway's folder is no project
        project = None if in_a_chat else project_root(".")
        folder = project and str(Path.cwd())
        actor = Actor(self.bot(), run=self.run, thread=session, project=project, folder=folder)
        return PluginClient(with_chat(actor, session_variable), self)

    def functions(self) -> kanban_api.KanbanContext:
        def call(name: str, /, **args: Any) -> Any:
            client = self.client()
            return (client.read if name in ("history", "status") else client.write)(name, **args)

        return kanban_api.KanbanContext(call, session_variable)


class PluginClient(Client):
    """With no daemon, runs `relay` in the bus's Python. Hermes's lacks the database libraries."""

    def __init__(self, actor: Actor, link: Link) -> None:
        super().__init__(actor, link.home)
        self._pins = link.pins

    def store(self) -> NoReturn:
        raise Unreachable("From Hermes, files need the daemon. Start it with `bus serve`.")

    def local(self, name: str, args: dict[str, Any]) -> Any:
        self.home.require()
        call = {"home": str(self.home.path), "actor": self.actor._asdict(), "name": name}
        try:
            done = subprocess.run(
                [self._pins.python, "-E", "-m", "adapters.hermes.relay"],
                input=json.dumps(call | {"args": args}).encode(),
                capture_output=True,
                cwd=self._pins.packages,
                timeout=None if name == "clean" else WRITE_TIMEOUT + WAIT_SLICE,
            )
        except OSError as error:
            raise ConfigError(
                f"Crossbus cannot be run ({error}). Run `bus install hermes`."
            ) from None
        except subprocess.TimeoutExpired:
            raise BusError("The bus did not answer, and may or may not have done that.") from None
        if done.returncode:
            last_line = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
            raise BusError(f"The bus failed: {last_line}")
        answer = json.loads(done.stdout)
        if "error" in answer:
            raise getattr(errors, answer["error"], BusError)(answer["message"])
        return answer["result"]


def hermes_home() -> Path:
    try:
        from hermes_constants import get_hermes_home  # type: ignore[import-not-found]
    except ImportError:
        return HERMES.folder()
    return Path(get_hermes_home())


def own_folders() -> list[Path]:
    """Return where Hermes works, and where its gateway keeps the files that people send it."""
    caches = "cache/documents", "cache/images", "document_cache", "image_cache"
    working = Path(os.environ.get("TERMINAL_CWD") or ".").expanduser().absolute()
    return [working, *filter(Path.is_dir, (hermes_home() / name for name in caches))]


def _profile() -> str:
    return HERMES.locate(hermes_home())[1]
