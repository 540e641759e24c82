"""`bus hook`: the command that agent programs run on each event of a session."""

import json
import os
import signal
import sys

import click

from adapters.hooks import dialects, relay
from bus.base.agents import HOOKS
from bus.base.text import printable

TIMEOUT = 0.85  # seconds; with Python's start-up, the hook ends within one second
HELP = f"""Take an event from an agent program's hook, as JSON on stdin.

HOST is {", ".join([*HOOKS][:-1])} or {[*HOOKS][-1]}; `bus install HOST` sets this up.
It gives up within a second, and always exits with status 0.
"""


class HookTimeout(BaseException):
    """A BaseException, so that no `except Exception` below the command swallows it."""


# Accept any arguments: a usage error exits with 2, which makes the program drop the user's prompt.
@click.command(
    help=HELP, context_settings={"ignore_unknown_options": True, "allow_extra_args": True}
)
@click.argument("host", default="")
@click.option("--wait", is_flag=True, help="Wait instead, and print a prompt to wake the session.")
def hook(host: str, wait: bool) -> None:
    signal.signal(signal.SIGALRM, _give_up)
    try:
        try:
            timeout = float(os.environ.get("CROSSBUS_HOOK_SECONDS") or TIMEOUT)
            signal.setitimer(signal.ITIMER_REAL, 0 if wait else timeout)
            payload = sys.stdin.buffer.read()
            is_worker = os.environ.get("BUS_RUN")  # a worker already has a card and its context
            if not is_worker and (event := dialects.parse(host.lower(), json.loads(payload))):
                if wait:
                    click.echo(relay.wait(host.lower(), event), nl=False)
                else:
                    relay.relay(host.lower(), event, lambda output: click.echo(json.dumps(output)))
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)
    except (Exception, HookTimeout) as error:
        click.echo(printable(f"bus hook: {error}"), err=True)


def _give_up(*_: object) -> None:
    raise HookTimeout("Gave up waiting. With `bus serve` running, a hook takes milliseconds.")
