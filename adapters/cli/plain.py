"""Run the plain forms of the commands that must start fast. Importing click takes a third longer.

Anything else, such as `--help` or a mistake, is left to click's command of the same name.
"""

import re
from collections.abc import Callable
from typing import Any, NamedTuple

from bus.base.times import parse_duration
from bus.errors import Invalid


class Form(NamedTuple):
    arguments: tuple[str, ...]
    required: int  # how many of them
    options: tuple[str, ...]


_SENDING = "--from", "--subject", "--key", "--task", "--board", "--json"
FORMS = {
    "send": Form(("to", "body"), 1, _SENDING),
    "ask": Form(("to", "body"), 1, (*_SENDING, "--timeout")),
    "status": Form(("bot",), 0, ("--json",)),
    "mcp": Form((), 0, ("--bot", "--patience")),
}
_RENAMED = {"--from": "sender"}
_TYPES: dict[str, Callable[[str], Any]] = dict.fromkeys(("--timeout", "--patience"), parse_duration)
_OPTION = re.compile(r"--|--?[A-Za-z][\w-]*(=.*)?", re.DOTALL)


def is_option(word: str) -> bool:
    """Whether a word is shaped like an option. Any other is text, such as "- fix it" or "-5"."""
    return bool(_OPTION.fullmatch(word))


def run(words: list[str]) -> bool:
    """Run the command, or return False if it is not plain."""
    if not words or words[0] not in FORMS or (given := parse(FORMS[words[0]], words[1:])) is None:
        return False
    if words[0] == "mcp":
        from adapters.mcp.relay import Relay

        Relay(**given).run()
    else:
        from adapters.cli import frequent

        getattr(frequent, words[0])(**given)
    return True


def parse(form: Form, words: list[str]) -> dict[str, Any] | None:
    """Return the parameters that were given, named as click names them."""
    arguments, rest = [], iter(words)
    given: dict[str, Any] = {}
    for word in rest:
        option, equals, joined = word.partition("=")
        if not is_option(word):
            arguments.append(word)
        elif option not in form.options:
            return None
        elif word == "--json":
            given["as_json"] = True
        elif option != "--json" and (value := joined if equals else next(rest, None)):
            try:
                given[_RENAMED.get(option, option[2:])] = _TYPES.get(option, str)(value)
            except Invalid:
                return None
        else:
            return None
    if not form.required <= len(arguments) <= len(form.arguments):
        return None
    return given | dict(zip(form.arguments, arguments, strict=False))
