"""Opening the web board."""

import webbrowser
from urllib.parse import urlencode

import click

from adapters.cli import common
from adapters.client import WRITE_PATIENCE, Client, Unreachable
from adapters.web.token import operator_token, ticket
from bus.actor import PERSON, identify
from bus.errors import Forbidden, Refused
from bus.home import Home


@click.command("open")
@click.option("--print", "only_print", is_flag=True, help="Print the sign-in link instead.")
def open_board(only_print: bool) -> None:
    """Open the web board in a browser."""
    link = sign_in_link(home := Home())
    address = link.partition("?")[0]
    if not only_print and webbrowser.open(f"{address}?token={ticket(operator_token(home))}"):
        common.say(f"Opened {address}")
    elif (actor := identify()).person:
        click.echo(link)
    else:
        raise Forbidden(f"The link signs in as a person, and {actor.name} is an agent.")


def sign_in_link(home: Home) -> str:
    try:
        checks = Client(PERSON, home).remote("status", {}, WRITE_PATIENCE)["checks"]
    except Unreachable as error:
        raise Unreachable(f"{error} `bus serve` starts it, with the board.") from None
    web = next((one for one in checks if one["name"] in ("web", f"{home.host}: web")), None)
    if not web:
        raise Refused("The web board is off: `bus config web.enabled true`, then `bus reload`.")
    if not web["ok"]:
        raise Refused(f"The web board is down. {web['detail']}")
    address = web["detail"].split()[-1].rstrip("/")
    return f"{address}/?{urlencode({'token': operator_token(home)})}"
