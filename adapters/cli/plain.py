"""Run the plain forms of the commands that must start fast, without importing click.

Anything else, such as `--help` or a mistake, is left to click's command of the same name.
"""

from bus.base.times import parse_duration
from bus.errors import Invalid


def run(words: list[str]) -> bool:
    """Run the command, or return False if it is not plain."""
    match words:
        case ["mcp", *rest] if (found := _parse(rest, "bot", "patience")) and not found[0]:
            return _mcp(**found[1])
    return False


def _parse(words: list[str], *names: str) -> tuple[list[str], dict[str, str]] | None:
    """Split words into arguments and the named options, which take values. None for any other."""
    arguments, options, rest = [], {}, iter(words)
    for word in rest:
        name, equals, joined = word.removeprefix("--").partition("=")
        if not word.startswith("-"):
            arguments.append(word)
        elif name in names and (value := joined if equals else next(rest, None)):
            options[name] = value
        else:
            return None
    return arguments, options


def _mcp(bot: str | None = None, patience: str | None = None) -> bool:
    from adapters.mcp.relay import DEFAULT_PATIENCE, Relay

    try:
        seconds = parse_duration(patience or DEFAULT_PATIENCE)
    except Invalid:
        return False
    Relay(bot, seconds).run()
    return True
