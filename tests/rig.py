"""A bus in a temporary home, and every way of driving it."""

import json
import os
import signal
import subprocess
import time
from contextlib import closing
from functools import cache
from tempfile import TemporaryDirectory
from textwrap import dedent

from bus.admin.status import status
from bus.app import open_store
from bus.base.actor import PERSON, Actor
from bus.base.home import Home, bus_command
from bus.base.states import Topic
from bus.board import cards
from bus.core import tokens
from bus.core.caller import Alarm, Caller
from bus.store import schema
from bus.store.sqlite import Sqlite
from bus.work import assignments, prompts
from dispatcher.process import kill_all

PATIENCE = 60


@cache
def empty_database():
    """A SQLite file with the tables and no rows."""
    with TemporaryDirectory() as folder:
        backend = Sqlite(home := Home(folder))
        with closing(backend.connect()) as connection:
            schema.ensure_current(backend, connection)
        return home.database.read_bytes()


class Rig:
    """`person`, `agent(name)` and `system` call operations in this process; `run` is the CLI."""

    def __init__(self, folder, database_url=None):
        self.folder = folder  # for a test's own files; commands run here
        self.home = Home(folder / "home")
        self.env = {"BUS_HOME": str(self.home.path), "BUS_WEB__PORT": "0"}
        self.database_url = database_url
        self.daemon = None
        self._store = None
        self._children = []

    def configure(self, settings=""):
        """Write bus.toml. A daemon that is running needs `run("reload")` too."""
        self.home.make()
        database = f'database_url = "{self.database_url}"\n' if self.database_url else ""
        self.home.config.write_text(database + dedent(settings))
        if self._store:
            self._store.reload()
        return self

    @property
    def store(self):
        if not self._store:
            if not (self.database_url or self.home.database.exists()):  # migrating is slower
                self.home.make()
                self.home.database.write_bytes(empty_database())
            self._store = open_store(self.home)
        return self._store

    @property
    def person(self):
        return Caller(self.store, PERSON)

    @property
    def system(self):
        return Caller(self.store)

    def agent(self, name, **identity):
        return Caller(self.store, Actor(name, **identity))

    def show(self, id):
        return self.person(cards.show, id)

    def prompt(self, job):
        """The text that an assignment's worker is given."""
        return prompts.gather(self.system, self.system(assignments.input_of, job.token).prompt)

    def skip_ahead(self, seconds):
        """Move the clock on, for calls made in this process."""
        self.store.clock_offset += seconds

    def run(self, *args, input="", env=None, cwd=None, status=0):
        """Run `bus`, and check its exit status unless `status` is None."""
        done = subprocess.run(
            [*bus_command(), *map(str, args)],
            input=input,
            capture_output=True,
            text=isinstance(input, str),
            env=os.environ | self.env | (env or {}),
            cwd=cwd or self.folder,
            timeout=PATIENCE,
        )
        assert "Traceback" not in str(done.stderr), done.stderr
        assert status is None or done.returncode == status, (done.stdout, done.stderr)
        return done

    def json(self, *args, **options):
        return json.loads(self.run(*args, "--json", **options).stdout)

    def start(self, *args, env=None, **options):
        """Start `bus` in the background. It is killed at the end of the test."""
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        child = subprocess.Popen(
            [*bus_command(), *map(str, args)],
            env=os.environ | self.env | (env or {}),
            text=True,
            **({"cwd": self.folder} | pipes | options),
        )
        self._children.append(child)
        return child

    def serve(self, env=None, **options):
        """Start the daemon, and return once it is ready."""
        readies = self.log.count("is ready")
        with (self.folder / "daemon.log").open("a") as log:
            self.daemon = self.start("serve", env=env, stdout=log, stderr=log, **options)
        eventually(lambda: self.daemon.poll() is not None or self.log.count("is ready") > readies)
        assert self.daemon.poll() is None, self.log
        return self.daemon

    @property
    def url(self):
        """The address of the running daemon's port."""
        return next(check.detail for check in self.person(status).checks if check.name == "web")

    def token(self, bot):
        return self.person(tokens.issue_token, bot).token

    def kill_daemon(self, number=signal.SIGKILL):
        self.daemon.send_signal(number)
        return self.daemon.wait(PATIENCE)

    @property
    def log(self):
        file = self.folder / "daemon.log"
        return file.read_text() if file.exists() else ""

    def until(self, condition):
        """The condition's first truthy value. It is looked at again after each event."""
        deadline = time.monotonic() + PATIENCE
        with Alarm(self.store, Topic.EVENT) as alarm:
            while not (value := condition()):
                assert time.monotonic() < deadline, f"It never happened.\n{self.log}"
                alarm.sleep(0.1)
        return value

    def close(self):
        for child in self._children:
            with child:
                child.kill()
        kill_all(self.home)
        if self._store:
            self._store.close()


def eventually(condition):
    """The condition's first truthy value, for things that make no event."""
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < deadline, "It never happened."
        time.sleep(0.01)
    return value
