"""`bus demo`: a few bots that delegate to each other, in a temporary home."""

import os
import shutil
import signal
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import click

from adapters.cli import demo_board, demo_repository
from adapters.cli.console import has_ended, paint
from adapters.cli.monitoring import event_line
from adapters.cli.web import sign_in_link
from adapters.client import Client
from bus.base import status_text
from bus.base.actor import PERSON
from bus.base.home import Home, bus_command
from bus.errors import BusError

SETTINGS = """
[web]
port = 0

[bots.count]
description = "Counts words"
command = ["wc", "-w"]

[bots.shout]
description = "Fails its first attempt, then answers in capitals"
command = ["sh", "-c", 'test "$BUS_ATTEMPT" -gt 1 || { echo "not warmed up" >&2; exit 1; }; tr a-z A-Z']
retry_delay = "0.1s"

[bots.editor]
description = "Asks the other two, and puts their answers together"
command = ["sh", "-c", '''
text=$(cat)
words=$(bus ask count "$text" --subject "Count the words") || exit
headline=$(bus ask shout "$text" --subject "Make it a headline") || exit
echo "$headline" "("$words "words)"
''']
"""
TEXT = "agents hand each other work, and nothing gets lost"


@click.command()
@click.option("--serve", is_flag=True, help="Stay up, with the web board.")
def demo(serve: bool) -> None:
    """Watch a few bots delegate, in a temporary home."""
    with (
        TemporaryDirectory(prefix="crossbus-") as folder,
        _running_daemon(Home(folder), _prepare(Path(folder)) if serve else SETTINGS) as daemon,
    ):
        bus = Client(PERSON, Home(folder))
        _ask(bus, "count", "Count the words")
        _ask(bus, "editor", "Write the headline")
        click.echo(paint("$ bus status", "bold"))
        click.echo(status_text.render(status := bus.read("status"), paint))
        if not status["healthy"]:
            raise BusError("The demo ran, but this installation needs attention.")
        if serve:
            with suppress(KeyboardInterrupt):
                demo_board.fill(bus)
                click.echo(f"\nThe board, with sample work on it: {sign_in_link(bus.home)}")
                click.echo(f'"{demo_repository.TITLE}" has a diff to review and merge.')
                click.echo(f"In another terminal: export BUS_HOME={folder}\nCtrl-C ends the demo.")
                daemon.wait()


def _prepare(home: Path) -> str:
    """Make what the sample board needs, and return the settings."""
    if not shutil.which("git"):
        raise BusError("The sample board needs git, for its card with code to review.")
    demo_repository.create(home)
    return SETTINGS + demo_board.SETTINGS + demo_repository.SETTINGS


def _ask(bus: Client, bot: str, subject: str) -> None:
    click.echo(paint(f'$ bus ask {bot} "{TEXT}"', "bold"))
    cursor, began = bus.read("events", limit=0)["cursor"], time.perf_counter()
    sent = bus.send(to=bot, body=TEXT, subject=subject)
    message = bus.wait("wait", has_ended, 60, id=sent["id"])
    took = time.perf_counter() - began
    for event in bus.read("events", after=cursor)["events"]:
        click.echo(f"  {event_line(event)}")
    if message["status"] != "done":
        raise BusError(f"{bot} gave no answer: {message['error'] or 'it timed out'}")
    click.echo(f"{message['response'].strip()}  {paint(f'(in {took * 1000:.0f} ms)', 'dim')}\n")


@contextmanager
def _running_daemon(home: Home, settings: str) -> Iterator[subprocess.Popen[bytes]]:
    home.config.write_text(settings)
    # Drop the user's own settings, or the demo could run on their database.
    env = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("BUS_", "KANBAN_"))
    }
    log = Path(home.path, "daemon.log")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with log.open("wb") as output:
        daemon = subprocess.Popen(
            [*bus_command(), "serve"], env=env | {"BUS_HOME": str(home.path)}, stderr=output
        )
    try:
        while "is ready" not in log.read_text():
            if daemon.poll() is not None:
                raise BusError(f"The daemon did not start: {log.read_text()}")
            time.sleep(0.02)
        yield daemon
    finally:
        daemon.send_signal(signal.SIGINT)
        daemon.wait()
