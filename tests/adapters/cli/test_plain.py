"""The commands that run without click."""

import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from adapters.cli import plain
from adapters.cli.root import cli
from tests.rig import PATIENCE

ODD = ["1", "a b", "", "-", "--", "-h", "-bot", "--json=1", "--at"]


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
        assert defaults | found == command.make_context(name, words).params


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
