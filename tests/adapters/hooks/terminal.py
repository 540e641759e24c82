"""A program on a terminal of its own, as a person runs it."""

import fcntl
import os
import re
import signal
import struct
import subprocess
import termios
import threading
import time
from contextlib import suppress

from tests.rig import PATIENCE

ESCAPES = re.compile(r"\x1b(\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b]*(\x07|\x1b\\)|.)")
# What programs ask of a terminal, and wait to be told: the cursor's place, and its make.
ANSWERS = {b"\x1b[6n": b"\x1b[1;1R", b"\x1b[c": b"\x1b[?62c"}
ANIMATION = 2  # seconds, after which drawing that goes on is taken for one


class Terminal:
    def __init__(self, argv, env, cwd):
        self._keyboard, device = os.openpty()
        fcntl.ioctl(device, termios.TIOCSWINSZ, struct.pack("4H", 50, 160, 0, 0))
        self.process = subprocess.Popen(
            argv,
            env=env | {"TERM": "xterm-256color"},
            cwd=cwd,
            stdin=device,
            stdout=device,
            stderr=device,
            start_new_session=True,
        )
        os.close(device)
        self._output = b""
        threading.Thread(target=self._read, daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()
        os.close(self._keyboard)

    @property
    def screen(self):
        """All that was drawn since the last key."""
        return ESCAPES.sub("", self._output.decode(errors="replace"))

    def expect(self, text):
        """Spaces are ignored, as programs often move the cursor instead."""
        deadline = time.monotonic() + PATIENCE
        while "".join(text.split()) not in "".join(self.screen.split()):
            assert time.monotonic() < deadline, f"No {text!r} in:\n{self.screen[-3000:]}"
            time.sleep(0.05)

    def press(self, keys):
        self._output = b""
        os.write(self._keyboard, keys.encode())

    def enter(self, text):
        self.settle()
        self.press(f"\x1b[200~{text}\x1b[201~")
        self.choose()

    def choose(self, key=""):
        if key:
            self.settle()
            self.press(key)
        self.settle()
        self.press("\r")

    def settle(self):
        """Wait as a person does, for drawing to pause. Programs drop or misread hastier keys."""
        deadline, drawn = time.monotonic() + ANIMATION, None
        while drawn != self._output and time.monotonic() < deadline:
            drawn = self._output
            time.sleep(0.5)

    def kill(self):
        if self.process.poll() is None:
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()

    def _read(self):
        with suppress(OSError):
            while data := os.read(self._keyboard, 65536):
                self._output += data
                for question, answer in ANSWERS.items():
                    os.write(self._keyboard, answer * data.count(question))
