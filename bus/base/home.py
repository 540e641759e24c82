"""`Home`, the folder that holds a bus. Cheap to import, as every command and hook needs it."""

import os
import sys
import zlib
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from bus.errors import ConfigError, NotFound

# A socket's path holds 104 bytes on macOS, and our longest name takes 40 of them.
MAX_SOCKET_FOLDER_BYTES = 62


class Home:
    def __init__(self, path: str | os.PathLike[str] | None = None) -> None:
        self.path = Path(path or os.environ.get("BUS_HOME") or _default()).expanduser().resolve()
        self.config = self.path / "bus.toml"
        self.database = self.path / "bus.db"
        self.store_record = self.path / "store"
        self.daemon_lock = self.path / "daemon.lock"
        self.backups = self.path / "backups"
        self.runs = self.path / "runs"
        self.agent_files = self.path / "files"

    def make(self) -> None:
        try:
            self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
            if self.path.stat().st_mode & 0o077:
                self.path.chmod(0o700)
        except OSError as error:
            raise ConfigError(f"{self.path} cannot be the bus's home: {error.strerror}.") from None

    def exists(self) -> bool:
        files = self.config, self.database, self.store_record
        return any(file.exists() for file in files) or "BUS_DATABASE_URL" in os.environ

    def require(self) -> None:
        if not self.exists():
            raise NotFound(f"There is no bus in {self.path} yet. `bus init` starts one.")

    def how_to_restart(self) -> str:
        """Say how to replace the running daemon. `bus stop` would make its workers start over."""
        pid = "PID"
        with suppress(OSError):
            pid = self.daemon_lock.read_text().strip() or pid
        return (
            f"Restart it, with systemctl or with `kill {pid}` and `bus serve`. Its workers go on."
        )

    @cached_property
    def sockets(self) -> Path:
        """The folder for sockets: the home itself, unless its path is too long for a socket."""
        raw = os.fsencode(self.path)
        if len(raw) <= MAX_SOCKET_FOLDER_BYTES:
            return self.path
        folder = Path(f"/tmp/crossbus-{os.getuid()}-{zlib.crc32(raw):08x}{zlib.adler32(raw):08x}")
        folder.mkdir(mode=0o700, exist_ok=True)
        found = folder.lstat()
        if found.st_uid != os.getuid() or found.st_mode & 0o077:
            raise ConfigError(f"{folder} is not private to you, so it cannot hold sockets.")
        return folder

    @property
    def socket(self) -> Path:
        return self.sockets / "bus.sock"

    @property
    def mcp_socket(self) -> Path:
        return self.sockets / "mcp.sock"

    def gateway_socket(self, account: int) -> Path:
        """Where the gateway that polls a Telegram account hands its updates over."""
        return self.sockets / f"telegram-{account}.sock"

    @cached_property
    def host(self) -> str:
        """This home's name among dispatchers. It is saved, as a laptop's host name changes."""
        machine = os.uname().nodename.partition(".")[0]
        return self.read_or_create("host", f"{machine}-{os.urandom(2).hex()}")

    def read_or_create(self, name: str, first_value: str) -> str:
        """Read a private file, creating it with `first_value` if missing. Safe against races."""
        file = self.path / name
        if not file.exists():
            draft = self.path / f".{name}.{os.urandom(4).hex()}"
            draft.touch(0o600)
            try:
                draft.write_text(first_value)
                with suppress(FileExistsError):
                    file.hardlink_to(draft)
            finally:
                draft.unlink()
        return file.read_text().strip()

    def run_folder(self, token: str) -> Path:
        # A restored backup may reuse run ids, so the name includes part of the secret.
        run_id, _, secret = token.partition("-")
        return self.runs / f"{run_id}-{secret[:6]}"


def bus_command() -> list[str]:
    """Return a command that runs this installation's `bus` from any folder, with any PATH."""
    script = Path(sys.executable).with_name("bus")
    return [str(script)] if script.exists() else [sys.executable, "-P", "-m", "adapters.cli"]


def _default() -> str:
    from platformdirs import user_data_dir

    return user_data_dir("crossbus")
