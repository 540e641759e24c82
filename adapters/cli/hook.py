"""The command that agent programs run at each step of a session."""

import json
import os
import signal
import sys

import click

from adapters.hooks import dialects
from adapters.hooks.relay import relay
from bus.base.agents import HOOKS
from bus.base.text import printable

PATIENCE = 0.85  # seconds, which leaves Python time to start within one
HELP = f"""Take an event from an agent program's hook, as JSON on stdin.

HOST is {", ".join([*HOOKS][:-1])} or {[*HOOKS][-1]}; `bus install HOST` sets this up.
It gives up within a second, and always exits with status 0.
"""


class TooSlow(BaseException):
    """Not an Exception, so that nothing on the way takes it for its own."""


# Exit status 2, as for wrong usage, would make the program drop the person's prompt.
@click.command(
    help=HELP, context_settings={"ignore_unknown_options": True, "allow_extra_args": True}
)
@click.argument("host", default="")
def hook(host: str) -> None:
    signal.signal(signal.SIGALRM, _give_up)
    try:
        try:
            patience = float(os.environ.get("CROSSBUS_HOOK_SECONDS") or PATIENCE)
            signal.setitimer(signal.ITIMER_REAL, patience)
            payload = sys.stdin.buffer.read()
            is_worker = os.environ.get("BUS_RUN")  # which has a card and its context already
            if not is_worker and (heard := dialects.hear(host.lower(), json.loads(payload))):
                relay(host.lower(), heard, click.echo)
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)
    except (Exception, TooSlow) as error:
        click.echo(printable(f"bus hook: {error}"), err=True)


def _give_up(*_: object) -> None:
    raise TooSlow("Gave up waiting. With `bus serve` running, a hook takes milliseconds.")
