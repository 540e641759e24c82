"""A real PostgreSQL server of the tests' own, and a proxy that cuts a host off from it.

`.ci/postgres` installs the programs.
"""

import os
import pwd
import shutil
import signal
import socket
import subprocess
import tempfile
import threading
import time
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

import psycopg

from bus.store import schema
from bus.store.engine import postgres
from tests.fakes.agents import give_up

PASSWORD = "open-sesame"


def programs():
    """The folder of the server's programs, which Debian keeps off PATH."""
    found = shutil.which("initdb") or max(
        Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None
    )
    if not found:
        give_up("PostgreSQL is not installed: run .ci/postgres")
    return Path(found).resolve().parent


class Server:
    """Its files are in `parent`, or else in memory where there is room."""

    def __init__(self, *, parent=None):
        self._programs = programs()
        roomy = Path("/dev/shm").is_dir() and shutil.disk_usage("/dev/shm").free > 2**30
        place = parent or ("/dev/shm" if roomy else "/tmp")
        self._folder = Path(tempfile.mkdtemp(prefix="crossbus-postgres-", dir=place))
        self._as_user = {"cwd": self._folder}
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root
            user = pwd.getpwnam("nobody")
            os.chown(self._folder, user.pw_uid, user.pw_gid)
            self._as_user |= {"user": user.pw_uid, "group": user.pw_gid, "extra_groups": []}
        # Bound but never listening: it keeps the port ours, even while the server is down.
        self._reserved = socket.socket()
        self._reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self._reserved.bind(("127.0.0.1", 0))
        self.port = self._reserved.getsockname()[1]
        self._numbers = count()
        self._template = self._process = None

    def __enter__(self):
        (self._folder / "password").write_text(PASSWORD)
        options = "--username=bus --pwfile=password --auth=password --locale=C.UTF-8"
        subprocess.run(
            [self._programs / "initdb", "--no-sync", *options.split(), "data"],
            check=True,
            stdout=subprocess.DEVNULL,
            **self._as_user,
        )
        self.start()
        return self

    def __exit__(self, *_):
        self.stop(crash=True)
        self._reserved.close()
        shutil.rmtree(self._folder)

    def start(self):
        options = ["-D", "data", "-h", "127.0.0.1", "-p", str(self.port), "-k", ""]
        with (self._folder / "log").open("a") as log:
            self._process = subprocess.Popen(
                [self._programs / "postgres", *options], stdout=log, stderr=log, **self._as_user
            )
        while self._process.poll() is None:
            with suppress(psycopg.OperationalError):
                return self.sql("SELECT")
            time.sleep(0.05)
        raise RuntimeError((self._folder / "log").read_text())

    def stop(self, *, crash=False):
        """After a crash, the next start recovers from the write-ahead log."""
        self._process.send_signal(signal.SIGQUIT if crash else signal.SIGINT)
        self._process.wait()

    def url(self, name):
        return f"postgresql://bus:{PASSWORD}@127.0.0.1:{self.port}/{name}"

    def sql(self, statement):
        sql(self.url("postgres"), statement)

    @contextmanager
    def database(self, options=""):
        """The URL of a new database, which is empty."""
        name = f"bus{next(self._numbers)}"
        self.sql(f"CREATE DATABASE {name} {options}")
        yield self.url(name)
        self.sql(f"DROP DATABASE {name} WITH (FORCE)")

    @contextmanager
    def pooled(self, url, mode):
        """The same database's URL through a real PgBouncer."""
        if not (program := shutil.which("pgbouncer") or shutil.which("/usr/sbin/pgbouncer")):
            give_up("PgBouncer is not installed.")
        with socket.socket() as reserved:
            reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            reserved.bind(("127.0.0.1", 0))
            port = reserved.getsockname()[1]
            (self._folder / "pool.ini").write_text(
                f"[databases]\n* = host=127.0.0.1 port={self.port} user=bus password={PASSWORD}\n"
                f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
                f"auth_type = any\npool_mode = {mode}\n"
            )
            url = url.replace(f":{self.port}/", f":{port}/")
            with subprocess.Popen([program, "--quiet", "pool.ini"], **self._as_user) as pooler:
                try:
                    while pooler.poll() is None and not _answers(url):
                        time.sleep(0.05)
                    yield url
                finally:
                    pooler.kill()

    def bus(self):
        """The same, with the bus's tables in it."""
        if not self._template:
            self._template = "tables"
            self.sql("CREATE DATABASE tables")
            backend = postgres(self.url("tables"))
            schema.ensure_current(backend, connection := backend.connect())
            connection.close()
        return self.database(f"TEMPLATE {self._template}")


def _answers(url):
    with suppress(psycopg.OperationalError):
        return sql(url, "SELECT 1")


def sql(url, statement):
    with psycopg.connect(url, autocommit=True) as connection:
        cursor = connection.execute(statement)
        return cursor.fetchall() if cursor.description else None


class Proxy:
    """Between `cut` and `mend` nothing passes and nothing is closed, as with a pulled cable."""

    def __init__(self, server):
        self._server_port = server.port
        self._door = socket.create_server(("127.0.0.1", 0))
        self._sockets = [self._door]
        self._whole = threading.Event()
        self.cut, self.mend = self._whole.clear, self._whole.set

    def __enter__(self):
        self.mend()
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *_):
        self.mend()
        for each in self._sockets:
            _hang_up(each)

    def url(self, direct):
        return direct.replace(f":{self._server_port}/", f":{self._door.getsockname()[1]}/")

    def _accept(self):
        with suppress(OSError):
            while True:
                client, _ = self._door.accept()
                self._sockets += [client, server := socket.socket()]
                if server.connect_ex(("127.0.0.1", self._server_port)):
                    _hang_up(client)
                    continue
                for ends in ((client, server), (server, client)):
                    ends[0].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(target=self._pass_on, args=ends, daemon=True).start()

    def _pass_on(self, source, sink):
        with suppress(OSError):
            while data := source.recv(65536):
                self._whole.wait()
                sink.sendall(data)
        self._whole.wait()
        with suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)


def _hang_up(end):
    with end, suppress(OSError):
        end.shutdown(socket.SHUT_RDWR)
