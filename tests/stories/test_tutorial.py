"""The tutorial's own commands and settings, with the real Claude Code."""

import re

from tests.docs.test_docs import ROOT, commands
from tests.fakes.model import in_turn
from tests.fakes.model import model as model
from tests.fakes.model_apis import Call
from tests.stories.following import PROMPT, Reader, tool, turn_for

TUTORIAL = ROOT / "docs/tutorial.md"
VARIES = re.compile(r"\S+/bus\.toml|(?<=bus/t1-)\w+|just now|\d+s ago|(?<=denied in )\w+")


def helper(request):
    file = re.search(r"orking directory: (\S+)", request.text)[1] + "/greet.py"
    return in_turn(
        Call("Read", {"file_path": file}),
        Call("Edit", {"file_path": file, "old_string": "Hello", "new_string": "Hello, world"}),
        Call("Bash", {"command": "python3 greet.py"}),
        lambda request: f"The run printed: {request.results[-1]}",
    )


TURNS = {
    "The run printed: Hello, world": in_turn(
        tool("merge", ids=["t2"]), 'greet.py now prints "Hello, world".'
    ),
    "Change the greeting": helper,
    "greet the world": in_turn(tool("send", to="helper", body="Change the greeting"), "Sent."),
}


def lines(text):
    return VARIES.sub("*", text).splitlines()


def test_the_tutorial_goes_as_it_shows(rig, model):
    model.script = lambda request: turn_for(request, TURNS)
    reader = Reader(rig, TUTORIAL, model, "claude")
    for line, shown in commands(TUTORIAL):
        if line == "bus serve":
            reader.add_settings()
            rig.serve()
            continue
        if line.startswith("bus merge"):
            assert (reader.cwd / "greet.py").read_text() == 'print("Hello")\n'
            assert rig.json("show", "t1")["column"] == "Needs review"
        screen = lines(reader.type(line, *re.findall(f"{PROMPT}(.*)", shown)))
        assert [one for one in screen if one in lines(shown)] == lines(shown), screen

    assert rig.json("show", "t1")["column"] == "Done"
    assert "Run: python3 greet.py" in rig.run("decisions", "--all").stdout
    assert "python3 greet.py" in rig.run("logs", "t2").stdout
    assert "Write no code." in model.requests[0].text
