"""systemd integration: state notifications, the watchdog, and logging for the journal."""

import logging
import os
import socket
import sys
from contextlib import suppress

# These describe the daemon's own unit. A worker that kept them would take itself for the service.
VARIABLES = frozenset(
    {
        "CACHE_DIRECTORY",
        "CONFIGURATION_DIRECTORY",
        "CREDENTIALS_DIRECTORY",
        "FDSTORE",
        "INVOCATION_ID",
        "JOURNAL_STREAM",
        "LISTEN_FDNAMES",
        "LISTEN_FDS",
        "LISTEN_PID",
        "LOGS_DIRECTORY",
        "MAINPID",
        "MANAGERPID",
        "MEMORY_PRESSURE_WATCH",
        "MEMORY_PRESSURE_WRITE",
        "NOTIFY_SOCKET",
        "RUNTIME_DIRECTORY",
        "STATE_DIRECTORY",
        "SYSTEMD_EXEC_PID",
        "WATCHDOG_PID",
        "WATCHDOG_USEC",
    }
)

# In characters. systemd drops a notification past 4 KiB, and the journal splits a line at 48 KiB.
NOTIFY_LINE_LIMIT = 300
LOG_LINE_LIMIT = 8000

PRIORITIES = {logging.CRITICAL: 2, logging.ERROR: 3, logging.WARNING: 4, logging.INFO: 6}
DEBUG_PRIORITY = 7

# At INFO these log every tick or request, and a request's URL can hold a token.
CHATTY_LIBRARIES = ("a2a", "alembic", "httpx", "mcp")


def notify(*lines: str) -> None:
    """Send assignments such as `READY=1` to systemd, if it is listening."""
    address = os.environ.get("NOTIFY_SOCKET")
    if not address:
        return
    if address.startswith("@"):
        address = "\0" + address[1:]
    message = "\n".join(_escape(line, NOTIFY_LINE_LIMIT) for line in lines)
    with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as channel:
        channel.settimeout(1)
        channel.sendto(message.encode(), address)


def watchdog_interval() -> float | None:
    """Return the seconds between `WATCHDOG=1` pings, or None if this process is not watched."""
    microseconds = os.environ.get("WATCHDOG_USEC", "")
    watched = os.environ.get("WATCHDOG_PID") in (None, str(os.getpid()))
    if watched and microseconds.isdecimal() and int(microseconds):
        return int(microseconds) / 1e6 / 2
    return None


def configure_logging() -> None:
    """Send the process's logs to stderr, in the journal's format if stderr is the journal."""
    handler = logging.StreamHandler()
    handler.setFormatter(LineFormatter(journal=_stderr_is_journal()))
    logging.basicConfig(level=logging.INFO, handlers=[handler], force=True)
    logging.captureWarnings(True)
    for library in CHATTY_LIBRARIES:
        logging.getLogger(library).setLevel(logging.WARNING)
    logging.getLogger("apscheduler").setLevel(logging.ERROR)  # it warns of every skipped tick


class LineFormatter(logging.Formatter):
    """Formats a record as one line. A traceback is indented, so it cannot pass for a record."""

    def __init__(self, *, journal: bool) -> None:
        super().__init__()
        self._journal = journal

    def format(self, record: logging.LogRecord) -> str:
        lines = [record.getMessage()]
        if record.exc_info:
            lines += [f"  | {line}" for line in self.formatException(record.exc_info).split("\n")]
        if self._journal:
            prefix = f"<{PRIORITIES.get(record.levelno, DEBUG_PRIORITY)}>"
        else:
            prefix = f"{self.formatTime(record, '%Y-%m-%d %H:%M:%S')} {record.levelname:<7} "
        return "\n".join(prefix + _escape(line, LOG_LINE_LIMIT) for line in lines)


def _stderr_is_journal() -> bool:
    # The variable alone proves nothing: a desktop's terminals inherit it.
    stream = os.environ.get("JOURNAL_STREAM")
    if not stream:
        return False
    stderr = os.fstat(sys.stderr.fileno())
    return stream == f"{stderr.st_dev}:{stderr.st_ino}"


def _escape(text: str, limit: int) -> str:
    """Escape line ends and terminal controls, and cut the text to `limit` characters."""
    shown = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text[: limit + 1])
    return shown if len(shown) <= limit else shown[: limit - 1] + "…"
