"""Follow a page of the manual as its reader would, with real agents and the stand-in model."""

import os
import re
import select
import shlex
import subprocess

from bus.base.home import bus_command
from tests.docs.test_docs import blocks
from tests.fakes import agents
from tests.fakes.model_apis import Call
from tests.rig import PATIENCE

PROMPT = "deny and why: "
ANSI = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")


def tool(name, **arguments):
    return Call(f"mcp__bus__{name}", arguments)


def turn_for(request, turns):
    """The script of the first turn whose phrase is in the prompt."""
    return next(turn for phrase, turn in turns.items() if phrase in request.prompt)


class Reader:
    def __init__(self, rig, page, model, *programs):
        self.rig, self.page = rig, page
        self.home = self.cwd = rig.folder / "user"
        rig.env |= agents.environment(*programs, home=self.home, model=model) | {"BROWSER": "true"}
        (self.home / ".gitconfig").write_text("[user]\nname = Test\nemail = test@example.com\n")

    def add_settings(self):
        self.rig.configure(self.rig.home.config.read_text() + "".join(blocks(self.page, "toml")))

    def type(self, line, answer=None):
        """Run a line on a terminal, and return what that showed. `answer` is for a permission."""
        if line.startswith("cd "):
            self.cwd = self.home / line.removeprefix("cd ~/")
            return ""
        ours, theirs = os.openpty()
        shell = subprocess.Popen(
            ["sh", "-c", f'bus() {{ exec {shlex.join(bus_command())} "$@"; }}; {line}'],
            env=os.environ | self.rig.env,
            cwd=self.cwd,
            **dict.fromkeys(("stdin", "stdout", "stderr"), theirs),
        )
        os.close(theirs)
        screen = b""
        try:
            while more := _read(ours, screen):
                if (screen := screen + more).endswith(PROMPT.encode()):
                    os.write(ours, f"{answer}\n".encode())
            assert shell.wait(PATIENCE) == 0, (line, screen)
        finally:
            shell.kill()
            os.close(ours)
        return ANSI.sub("", screen.decode())


def _read(terminal, so_far):
    assert select.select([terminal], [], [], PATIENCE)[0], so_far
    try:
        return os.read(terminal, 65536)
    except OSError:  # how Linux says that the other end has closed
        return b""
