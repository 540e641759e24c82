"""Replaying a turn's folder gives the talk that was broken off, and repeats none of it."""

import json
from pathlib import Path
from tempfile import TemporaryDirectory

from hypothesis import given, settings
from hypothesis import strategies as st

from dispatcher.agents import claude
from dispatcher.agents.contract import Turn
from dispatcher.talk import Talk

TURN = Turn(prompt="Go on", folder=Path("/run"), cwd=Path("/"), env={}, identity={}, tool_server=[])
STEPS = [
    "says",
    "asks",
    "is asked something odd",
    "is answered",
    "is told",
    "warns",
    "nests endlessly",
]


def output(step, number):
    if step == "nests endlessly":
        return b"[" * 100_000 + b"\n"
    request = {"subtype": "can_use_tool", "tool_name": "Bash", "input": {"command": "ls"}}
    messages = {
        "says": {
            "type": "assistant",
            "message": {"content": [{"type": "text", "text": "é\u2028"}]},
        },
        "asks": {"type": "control_request", "request_id": str(number), "request": request},
        "is asked something odd": {"type": "control_request", "request_id": "x", "request": {}},
        "warns": "A warning",
    }
    return json.dumps(messages[step], ensure_ascii=False).encode() + b"\n"


def play(steps, breaks):
    """Play the steps. At each break, cut that many bytes off the input, and start a new talk."""
    with TemporaryDirectory() as name:
        folder, talk = Path(name), None
        with (folder / "stdout").open("wb", buffering=0) as stdout:
            for number, step in enumerate([*steps, "warns"]):
                if talk and number in breaks:
                    talk.close()
                    sent = (folder / "input").read_bytes()
                    (folder / "input").write_bytes(sent[: len(sent) - breaks[number]])
                if not talk or number in breaks:
                    talk = Talk(claude.drive(TURN, {}), folder)
                    talk.replay()
                    talk.read()
                if step == "is told":
                    talk.steer(number, f"Also {number}")
                elif step == "is answered":
                    for id in list(talk.requests)[:1]:
                        talk.answer(id, number % 2 == 0, "Because")
                else:
                    for piece in (output(step, number)[:50], output(step, number)[50:]):
                        stdout.write(piece)
                        talk.read()
        talk.close()
        entries = map(json.loads, (folder / "transcript").read_bytes().splitlines())
        said = [(entry["kind"], entry["text"]) for entry in entries]
        return (folder / "input").read_bytes(), said, talk.requests, talk.denied, talk.told


@settings(max_examples=100, derandomize=True, deadline=None)
@given(
    steps=st.lists(st.sampled_from(STEPS), max_size=12),
    breaks=st.dictionaries(st.integers(1, 12), st.integers(0, 40)),
)
def test_breaks_change_nothing(steps, breaks):
    assert play(steps, breaks) == play(steps, {})
