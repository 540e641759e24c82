"""The manual says what the program does."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import click
import pytest

from adapters.cli.root import cli
from bus import settings
from bus.base.home import bus_command
from tools import reference
from tools.reference.settings import meanings, table_in

ROOT = Path(__file__).parents[2]
PAGES = sorted([ROOT / "README.md", *ROOT.glob("docs/**/*.md")])
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def blocks(page, *languages):
    found = re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)
    return [text for language, text in found if language in languages]


def commands(page):
    """Each line that a page has its reader type, with the output that it shows."""
    sessions = "".join(blocks(page, "console"))
    return re.findall(r"^\$ ([^#\n]*).*\n((?:[^$].*\n)*)", sessions, re.MULTILINE)


@pytest.mark.parametrize("name", reference.PAGES)
def test_the_generated_pages_are_current(name):
    assert (reference.FOLDER / name).read_text() == reference.PAGES[name](), "Run `make docs`."


@each_page
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        file = page.parent / target if target else page
        assert file.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", file.read_text(), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w -]", "", one.lower()).replace(" ", "-") for one in headings
            ]


def test_the_readme_leads_to_every_page():
    reached = [ROOT / "README.md"]
    for page in reached:
        links = re.findall(r"\]\((?!https?:)([^)#]+\.md)", page.read_text())
        reached += {(page.parent / link).resolve() for link in links} - set(reached)
    assert set(PAGES) <= set(reached)


@each_page
def test_settings_examples_load(page):
    for text in blocks(page, "toml"):
        # An example may speak of bots that it does not set out.
        named = set(re.findall(r'\b(?:bot|to) = "(\w+)"', text)) - set(
            re.findall(r"\[bots\.(\w+)", text)
        )
        assert settings.parse(
            text + "".join(f'\n[bots.{name}]\nagent = "claude"' for name in named)
        )


@each_page
def test_the_commands_and_options_that_it_names_exist(page):
    typed = re.findall(r"`bus ([a-z-]+(?: [^`\n]*)?)`", page.read_text())
    for text in blocks(page, "sh", "console"):
        typed += re.findall(r"(?:^|\$ |\| )bus ([a-z][^|#\n]*)", text, re.MULTILINE)
    for name, *words in map(str.split, typed):
        command = cli.get_command(click.Context(cli), name)
        command = getattr(command, "commands", {}).get(words[0] if words else "", command)
        known = {flag for one in command.params for flag in one.opts + one.secondary_opts}
        assert {word for word in words if re.fullmatch(r"--[a-z-]+", word)} <= known | {"--help"}, (
            name
        )


def test_every_setting_has_a_meaning():
    def unexplained(model):
        for name, field in model.model_fields.items():
            if not meanings(model).get(name):
                yield f"{model.__name__}.{name}"
            if inner := table_in(field):
                yield from unexplained(inner)

    assert [*unexplained(settings.Settings)] == [], "Write a docstring under each."


def test_the_readmes_first_steps_and_the_python_examples_run(rig):
    for line, shown in commands(ROOT / "README.md"):
        if line.startswith("bus serve"):
            rig.serve()
            continue
        script = f'bus() {{ {shlex.join(bus_command())} "$@"; }}; {line}'
        env = os.environ | rig.env | {"BROWSER": "true"}
        done = subprocess.run(["sh", "-c", script], env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        assert not shown or done.stdout.split() == shown.split()
    with rig.home.config.open("a") as file:
        file.write("[bots.alice]\n[bots.bob]\n")
    examples = blocks(ROOT / "README.md", "python") + blocks(
        ROOT / "docs/reference/python.md", "python"
    )
    subprocess.run([sys.executable, "-c", "\n".join(examples)], check=True, timeout=120)
