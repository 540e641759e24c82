"""`bus open`: open the web board, signed in."""

import os
import webbrowser

import click

from adapters.cli import console
from adapters.client import Client
from adapters.web.token import PREFIX, lasting_ticket, link, operator_token, ticket
from bus.base.actor import PERSON, identify
from bus.base.home import Home
from bus.base.wire import WRITE_TIMEOUT
from bus.errors import Forbidden, Unreachable


@click.command("open")
@click.option("--print", "only_print", is_flag=True, help="Print the sign-in link instead.")
def open_board(only_print: bool) -> None:
    """Open the web board in a browser.

    With BUS_URL, print the sign-in link for BUS_TOKEN.
    """
    if url := os.environ.get("BUS_URL"):
        click.echo(_remote_link(url))
        return
    address = _address(home := Home())
    if not only_print and webbrowser.open(link(address, ticket(operator_token(home)))):
        console.say(f"Opened {address}")
    else:
        _refuse_agent()
        click.echo(link(address, lasting_ticket(operator_token(home))))


def _refuse_agent() -> None:
    if (actor := identify()).is_agent:
        raise Forbidden(f"The link signs in as a person, and {actor.name} is an agent.")


def sign_in_link(home: Home) -> str:
    return link(_address(home), lasting_ticket(operator_token(home)))


def _remote_link(url: str) -> str:
    """Return BUS_TOKEN's link. It is not for a browser's command line, which others can read."""
    _refuse_agent()
    console.client().read("web_address")  # which refuses a bot's token, or a revoked one
    token = os.environ["BUS_TOKEN"].strip()
    return link(f"{url.rstrip('/')}/", lasting_ticket(token) if token.startswith(PREFIX) else token)


def _address(home: Home) -> str:
    try:
        return str(Client(PERSON, home).remote("web_address", {}, WRITE_TIMEOUT))
    except Unreachable as error:
        raise Unreachable(f"{error} `bus serve` starts it, with the board.") from None
