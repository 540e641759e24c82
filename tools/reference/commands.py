"""The page of commands, from their help."""

import inspect

import click

from adapters.cli import SECTIONS
from adapters.cli.root import cli

INTRODUCTION = """# Commands

<!-- Written by `make docs`. Change the commands' help, and not this page. -->

A message's id is a number (`7`) and a task's is like `t12`. A command that wants one takes the other,
and a mirrored thread's id names its task. Results go to stdout, and everything else to stderr.

| Exit status | Means |
|---|---|
| 0 | Done |
| 1 | Refused, failed or unhealthy |
| 2 | Wrong usage |
| 3 | The wait timed out, and the work goes on |
"""


def describe(command, parent):
    context = click.Context(command, parent, info_name=command.name)
    usage = " ".join([context.command_path, *command.collect_usage_pieces(context)])
    yield f"### `{usage.replace(' [OPTIONS]', '')}`\n"
    yield inspect.cleandoc(command.help).replace("\b\n", "") + "\n"
    records = [
        one.get_help_record(context) for one in command.params if isinstance(one, click.Option)
    ]
    if options := [f"| `{flags}` | {text} |" for flags, text in filter(None, records)]:
        yield "\n".join(["| Option | |", "|---|---|", *options, ""])
    for nested in getattr(command, "commands", {}).values():
        yield from describe(nested, context)


def page():
    root, parts = click.Context(cli, info_name="bus"), [INTRODUCTION]
    for title, modules in SECTIONS.items():
        parts.append(f"## {title}\n")
        for name in " ".join(modules.values()).split():
            parts += describe(cli.get_command(root, name), root)
    return "\n".join(parts)
