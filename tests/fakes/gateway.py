"""Real Hermes gateways, whose profiles talk to the stand-ins for the model and for Telegram."""

import os
import signal
import subprocess
from contextlib import ExitStack

from tests.fakes import agents
from tests.fakes.telegram import ANN, FORUM
from tests.rig import PATIENCE, eventually


class Gateways(ExitStack):
    """Each profile's model has the profile's name, so a request tells whose it is."""

    def __init__(self, rig, model, telegram):
        super().__init__()
        self._rig, self._model, self._telegram = rig, model, telegram
        self._home = rig.folder / "user"
        rig.env |= agents.environment("hermes", home=self._home, model=model)

    def add_profile(self, name, variables="", **config):
        address = {"base_url": f"{self._telegram.url}/bot"}
        address["base_file_url"] = f"{self._telegram.url}/file/bot"
        model = {"provider": "custom", "default": name, "context_length": 128_000}
        config = {
            "model": model | {"base_url": f"{self._model.url}/v1", "api_key": "stand-in"},
            "platforms": {"telegram": {"extra": address}},
            "display": {"tool_progress": "off"},
            "approvals": {"mode": "manual"},
        } | config
        profile = None if name == "default" else name
        agents.hermes(self._home, self._model.url, profile, **config)
        agents.write(
            self._folder(name) / ".env",
            f"TELEGRAM_BOT_TOKEN={self._telegram.account(name).token}\n"
            f"TELEGRAM_ALLOWED_USERS={ANN}\nTELEGRAM_HOME_CHANNEL={FORUM}\n"
            f"HERMES_TELEGRAM_DISABLE_FALLBACK_IPS=1\n{variables}\n",
        )

    def install(self):
        """Run `bus install hermes`, and keep it from writing to the shared copy of Hermes."""
        agents.write(self._home / "site/plugins/__init__.py", "")
        program = self._home / "site/hermes"
        agents.write(program, f"#!/bin/sh\necho 'Install directory: {program.parent}'\n")
        program.chmod(0o700)
        self._rig.run("install", "hermes", env={"PATH": f"{program.parent}:{agents.PATH}"})

    def start(self, *names):
        """Start a gateway for each profile, and return once all are running."""
        env = {name: self._rig.env[name] for name in ("HOME", "PATH", "LANG")}
        for name in names:
            output = self.enter_context((self._folder(name) / "output").open("w"))
            gateway = subprocess.Popen(
                ["hermes", "-p", name, "gateway", "run"],
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
            self.callback(gateway.wait, PATIENCE)
            self.callback(os.killpg, gateway.pid, signal.SIGKILL)
        for name in names:
            eventually(lambda name=name: "Gateway running with" in self.log(name))

    def log(self, name):
        file = self._folder(name) / "logs/gateway.log"
        return file.read_text() if file.exists() else ""

    def _folder(self, name):
        return self._home / ".hermes" / ("" if name == "default" else f"profiles/{name}")
