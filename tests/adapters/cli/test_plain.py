"""The commands that run without click."""

import os

import click
import pytest
from hypothesis import given
from hypothesis import strategies as st

from adapters.cli import plain
from adapters.cli.root import cli
from tests.rig import PATIENCE

ODD = ["1", "a b", "", "-", "--", "-h", "-bot", "--json=1", "--at", "- a", "-5", "--json is odd"]


@pytest.mark.parametrize("name", plain.FORMS)
@given(data=st.data())
def test_plain_words_mean_what_they_mean_to_click(name, data):
    form = plain.FORMS[name]
    options = [option + ending for option in form.options for ending in ("", "=", "=2m", "=a=b")]
    word = st.just("1") | st.sampled_from(options) | st.sampled_from(ODD)
    words = data.draw(st.lists(word, max_size=5))
    if (found := plain.parse(form, words)) is not None:
        command = cli.get_command(None, name)
        defaults = command.make_context(name, [], resilient_parsing=True).params
        assert defaults | found == parsed(name, *words)


def parsed(*words):
    name, command, rest = cli.resolve_command(click.Context(cli), [*words])
    context = command.make_context(name, rest)
    if isinstance(command, click.Group):
        name, command, rest = command.resolve_command(
            context, [*context._protected_args, *context.args]
        )
        context = command.make_context(name, rest)
    return context.params


@pytest.mark.parametrize("text", ["- check the build", "-5", "--- a\nb", "--json is broken", "-h?"])
@pytest.mark.parametrize(
    "line",
    [
        *(
            "ask a % --json",
            "send --at 5m a %",
            "tell 1 %",
            "add --json %",
            "note % t1",
            "reply 1 %",
        ),
        *("rename %", "question % --choice -x", "decide 1 no %", "fail run %", "propose %"),
        *("verdict fail %", "split t1 %", "columns add %", "config key %", "ask a --subject % b"),
    ],
)
def test_free_text_may_start_with_a_dash(line, text):
    assert text in parsed(*(text if word == "%" else word for word in line.split())).values()


@pytest.mark.parametrize("typo", ["--jsno", "-j", "--subjet=a b", "--key"])
def test_a_mistyped_option_is_still_an_error(typo):
    with pytest.raises(click.UsageError, match=typo.partition("=")[0]):
        parsed("ask", "a", "- text", typo)
    assert parsed("ask", "a", "--", typo)["body"] == typo


def test_frequent_commands_import_little_and_end_quietly_on_a_closed_pipe(rig):
    rig.configure('[bots.echo]\ncommand = ["cat"]').serve()
    sent = rig.json("send", "echo", "Hi")
    rig.run("wait", sent["id"])
    for words in ("send echo Hi", f"ask echo Hi --task {sent['task']} --timeout 0", "status"):
        log = rig.run(*words.split(), env={"PYTHONPROFILEIMPORTTIME": "1"}, status=None).stderr
        imported = {line.rpartition("|")[2].strip() for line in log.splitlines()}
        assert "adapters.client" in imported
        assert not imported & {"click", "http.client", "pydantic"}
    reading, writing = os.pipe()
    os.close(reading)
    status = rig.start("status", stdout=writing)
    os.close(writing)
    assert (status.communicate(timeout=PATIENCE)[1], status.returncode) == ("", 1)
