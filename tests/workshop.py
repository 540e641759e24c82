"""A daemon whose bots run each message as a shell script, and a repository for them to work on."""

import re
from pathlib import Path

from bus.base.actor import PERSON
from bus.base.git import project_root
from bus.core.caller import Caller
from bus.queue import waiting
from bus.work import messages
from tests.rig import PATIENCE
from tests.staged_board import git, repository

IDENTITY = "[user]\nname = Test\nemail = test@example.com\n"


def commit(folder, name, text=None):
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    (folder / name).write_text(text or f"{name}\n")
    git(folder, "add", "--force", name)
    git(folder, "commit", "--no-verify", "-m", name)
    return git(folder, "rev-parse", "HEAD")


def hook(folder, name, script):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / name).write_text(f"#!/bin/sh\n{script}\n")
    (folder / name).chmod(0o755)


class Workshop:
    """`coder` has worktrees. `reviewer` has none."""

    def __init__(self, rig):
        self.rig = rig
        self.app = repository(rig.folder / "app")
        self.git_config = rig.folder / "gitconfig"
        self.git_config.write_text(IDENTITY)
        rig.env |= {"GIT_CONFIG_GLOBAL": str(self.git_config), "GIT_CONFIG_NOSYSTEM": "1"}

    def open(self, board="", coder="attempts = 1"):
        shell = 'command = "sh -e"\nretry_delay = 0\nconcurrency = 8'
        self.rig.configure(
            f'[boards.app]\npath = "{self.app}"\n{board}\n[bots.reviewer]\n{shell}\n'
            f"[bots.coder]\n{shell}\nworktree = true\n{coder}\n"
        )
        self.rig.serve()
        return self

    def send(self, script, to="coder", cwd=None, **fields):
        folder = cwd or self.app
        person = PERSON._replace(project=project_root(folder), folder=str(folder))
        # Earlier answers and complaints follow the script on stdin.
        return Caller(self.rig.store, person)(messages.send, to, f"{script}\nexit", **fields)

    def wait(self, message):
        return self.rig.person.block(waiting.wait, message.id, PATIENCE)

    def ask(self, script, **fields):
        ended = self.wait(self.send(script, **fields))
        assert ended.status == "done", ended.error
        return ended

    def failure(self, script, **fields):
        ended = self.wait(self.send(script, **fields))
        assert ended.status == "failed", ended.response
        return ended

    def root(self, message):
        return Path(self.rig.home.path / "worktrees" / message.task)

    def committed(self, message):
        """The files on the task's branch."""
        branch = self.rig.show(message.task).branch
        return re.findall(
            r"[^\0]+", git(self.root(message), "ls-tree", "-rz", "--name-only", branch)
        )
