"""Commands that steer, cancel and retry work, and pause and resume bots."""

import click

from adapters.cli import console
from adapters.cli.options import complete_bots, file_option, json_option
from bus.base.status_text import told


@click.command()
@click.argument("id")
@click.argument("text", required=False)
@click.option("--from", "sender", help="Send as this bot.")
@file_option
@json_option
def tell(
    id: str, text: str | None, sender: str | None, files: tuple[str, ...], as_json: bool
) -> None:
    """Say something to a task's running turn.

    It prints the message's id. If the message cannot join the turn, it is the next follow-up.
    With no TEXT, or "-", it is read from stdin.
    """
    bus, text = console.client(sender), console.text_or_stdin(text)
    message = bus.write("tell", id=id, text=text, **console.attach(bus, files))
    console.show(message, as_json, [str(message["id"])])
    if not as_json:
        console.say(told(message["task"], message["to_bot"], message["joined"]))


@click.command()
@click.argument("id")
@json_option
def cancel(id: str, as_json: bool) -> None:
    """Cancel a message, a task or its merge, and what it caused."""
    cancelled = console.client().write("cancel", id=id)
    lines = [f"Cancelled message {one['id']}." for one in cancelled]
    console.show(cancelled, as_json, lines, "Cancelled the merge.")


@click.command()
@click.argument("id", required=False)
@click.option("--bot", help="Retry all of this bot's failures.", shell_complete=complete_bots)
@click.option("--force", is_flag=True, help="Give up on a stuck run, though it may still be alive.")
@json_option
def retry(id: str | None, bot: str | None, force: bool, as_json: bool) -> None:
    """Send a failed message again, and print the new id."""
    if bool(id) == bool(bot):
        raise click.UsageError("Give either an ID or --bot.")
    if id:
        message = console.client().write("retry", id=id, force=force)
        console.show(message, as_json, [str(message["id"])])
    else:
        sent = console.client().write("retry_failures", bot=bot)
        console.show(sent, as_json, [str(one["id"]) for one in sent], f"{bot} has no failures.")


@click.command()
@click.argument("id", required=False)
@click.option("--all", "everything", is_flag=True, help="Dismiss every failure.")
def dismiss(id: str | None, everything: bool) -> None:
    """Take a failure or a prompt off the list of what needs you."""
    if bool(id) == everything:
        raise click.UsageError("Give either an ID or --all.")
    console.say(f"Dismissed {console.client().write('dismiss_need', id=id):,}.")


@click.command()
@click.argument("bot", shell_complete=complete_bots)
def pause(bot: str) -> None:
    """Stop starting new work for a bot."""
    name = console.client().write("pause", bot=bot)
    console.say(f"{name} is paused. What is running goes on, and its messages queue up.")


@click.command()
@click.argument("bot", shell_complete=complete_bots)
def resume(bot: str) -> None:
    """End a bot's pause or cooldown."""
    console.say(f"{console.client().write('resume', bot=bot)} is taking work again.")
