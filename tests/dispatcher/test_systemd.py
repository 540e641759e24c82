import logging
import os
import re
import socket
import subprocess
import sys
import tempfile
import uuid

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dispatcher import systemd


@pytest.fixture(autouse=True)
def outside_any_unit(monkeypatch):
    for name in systemd.VARIABLES:
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def listener():
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as listener:
        listener.settimeout(30)
        yield listener


@pytest.fixture
def manager(listener, monkeypatch):
    with tempfile.TemporaryDirectory() as folder:  # pytest's own can be too long for a socket
        listener.bind(f"{folder}/notify")
        monkeypatch.setenv("NOTIFY_SOCKET", f"{folder}/notify")
        yield listener


def test_each_call_is_one_datagram(manager):
    systemd.notify("READY=1", "STATUS=2 bots, idle")
    systemd.notify("WATCHDOG=1")
    assert manager.recv(4096) == b"READY=1\nSTATUS=2 bots, idle"
    assert manager.recv(4096) == b"WATCHDOG=1"


@pytest.mark.skipif(sys.platform != "linux", reason="abstract sockets are Linux's own")
def test_an_abstract_socket_is_reached(listener, monkeypatch):
    name = f"crossbus-test-{uuid.uuid4()}"
    listener.bind(f"\0{name}")
    monkeypatch.setenv("NOTIFY_SOCKET", f"@{name}")
    systemd.notify("READY=1")
    assert listener.recv(4096) == b"READY=1"


def test_a_status_cannot_add_an_assignment(manager):
    systemd.notify("STATUS=one\nSTOPPING=1")
    assert manager.recv(4096) == rb"STATUS=one\nSTOPPING=1"


def test_a_long_status_does_not_cost_the_ping(manager):
    systemd.notify("STATUS=" + "🚌" * 100_000, "WATCHDOG=1")
    assert manager.recv(4096).endswith(b"\nWATCHDOG=1")


def test_nothing_is_said_without_a_socket(monkeypatch, tmp_path, capfd):
    systemd.notify("READY=1")
    monkeypatch.setenv("NOTIFY_SOCKET", str(tmp_path / "gone"))
    systemd.notify("READY=1")
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("variables", "interval"),
    [
        ({}, None),
        ({"WATCHDOG_USEC": "60000000"}, 30),
        ({"WATCHDOG_USEC": "500000", "WATCHDOG_PID": str(os.getpid())}, 0.25),
        ({"WATCHDOG_USEC": "500000", "WATCHDOG_PID": str(os.getpid() + 1)}, None),
        ({"WATCHDOG_USEC": "0"}, None),
        ({"WATCHDOG_USEC": "soon"}, None),
    ],
)
def test_pings_are_due_at_half_the_watchdogs_time(monkeypatch, variables, interval):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert systemd.watchdog_interval() == interval


@pytest.fixture
def logged(tmp_path):
    """Run statements in a process of their own, and return the lines on its stderr."""

    def run(statements, *, journal):
        program = (
            "import logging; from dispatcher.systemd import configure_logging\n"
            f"configure_logging(); log = logging.getLogger('bus')\n{statements}"
        )
        with (tmp_path / "log").open("w") as stderr:
            stream = (tmp_path / "log" if journal else tmp_path).stat()
            env = os.environ | {"JOURNAL_STREAM": f"{stream.st_dev}:{stream.st_ino}"}
            subprocess.run([sys.executable, "-c", program], stderr=stderr, env=env, check=True)
        return (tmp_path / "log").read_text().splitlines()

    return run


def test_the_journal_gets_priorities_and_no_timestamps(logged):
    statements = "log.debug('a'); log.info('b'); log.warning('c'); log.error('d')"
    assert logged(statements, journal=True) == ["<6>b", "<4>c", "<3>d"]


def test_any_other_stream_gets_timestamps(logged):
    [line] = logged("log.info('ready')", journal=False)
    assert re.fullmatch(r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d INFO +ready", line)


def test_a_traceback_keeps_its_priority_and_cannot_pass_for_a_record(logged):
    statements = "try: raise ValueError('a\\n<0>b')\nexcept ValueError: log.exception('failed')"
    first, *traceback = logged(statements, journal=True)
    assert first == "<3>failed"
    assert traceback[-2:] == ["<3>  | ValueError: a", "<3>  | <0>b"]


def test_request_urls_stay_out_of_the_log(logged):
    assert logged("logging.getLogger('httpx').info('GET /botTOKEN')", journal=True) == []


@settings(deadline=None, derandomize=True)
@given(text=st.text(st.characters()), times=st.sampled_from([1, 20_000]), journal=st.booleans())
def test_any_text_stays_one_printable_line(text, times, journal):
    record = logging.makeLogRecord({"msg": "%s", "args": (text * times,), "levelname": "INFO"})
    line = systemd.LineFormatter(journal=journal).format(record)
    assert line.isprintable()
    assert len(line.encode()) < 48 * 1024
