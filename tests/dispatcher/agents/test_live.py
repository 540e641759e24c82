"""Each real program as a live bot of the real daemon: kept warm, steered, and adopted in mid-turn."""

import os
import threading

import pytest

from bus.admin import status
from bus.board import questions
from bus.queue import waiting
from bus.work import messages, steering
from tests.fakes.model import calls
from tests.fakes.model_apis import INPUT_TOKENS, Call
from tests.rig import PATIENCE, eventually

# A call that makes the file `made` in the project, and that the program asks about by default.
GUARDED = {
    "acp": Call("bash", {"command": "touch made", "description": "Make a file"}),
    "claude": Call("Bash", {"command": "touch made"}),
    "codex": Call(
        "exec_command", {"cmd": "touch made", "sandbox_permissions": "require_escalated"}
    ),
    "copilot": Call("bash", {"command": "touch made", "description": "Make a file"}),
    "gemini": Call("run_shell_command", {"command": "touch made"}),
    "hermes": Call("terminal", {"command": "sh -c 'touch made'"}),
}
each_program = pytest.mark.parametrize("agent", GUARDED)


def send(rig, body, **fields):
    return rig.person(messages.send, "coder", body, **fields)


def answer(rig, message):
    ended = rig.person.block(waiting.wait, message.id, 2 * PATIENCE)
    assert ended.status == "done", (ended.error, rig.show(ended.task).runs)
    return ended.response


def warm(rig):
    return [one for host in rig.person(status.status).hosts for one in host.warm]


def held(reply, until):
    """A script whose reply waits for an event."""
    return lambda _: until.wait(PATIENCE) and reply


@each_program
def test_a_warm_process_is_steered_and_outlives_the_daemon_in_mid_turn(agent, hire, rig, model):
    hire(agent, attempts=1)
    first = send(rig, "Remember the walrus")
    answer(rig, first)
    (process,) = eventually(lambda: warm(rig))
    assert (process.task, process.bot) == (first.task, "coder")

    # Its tools act as the later run, though it has only the first one's token.
    proceed = threading.Event()
    noting = calls("note", {"text": "Aboard"}, lambda _: "Noted")
    model.script = lambda request: "Teal it is" if "teal" in request.text else held(noting, proceed)
    second = send(rig, "Paint the shed", task=first.task)
    assert "walrus" in model.wait_for(lambda request: "Paint the shed" in request.prompt).text
    eventually(lambda: not warm(rig))
    rig.kill_daemon()
    rig.serve()
    told = rig.person.block(steering.tell, first.task, "Make it teal")
    assert told.joined == second.id
    proceed.set()
    assert answer(rig, second).endswith("Teal it is")
    assert answer(rig, told) == answer(rig, second)
    assert model.requests[-1].text.count("Make it teal") == 1

    model.script = calls("note", {"text": "Ashore"}, lambda _: "Noted")
    assert answer(rig, send(rig, "Leave a note", task=first.task)) == "Noted"
    card = rig.show(first.task)
    assert card.note == "Ashore"
    assert [run.outcome for run in card.runs] == ["answered"] * 3
    counted = 1 if agent == "acp" else 2  # opencode reports only its last call of the model
    assert [run.input_tokens for run in card.runs][::2] == [INPUT_TOKENS, counted * INPUT_TOKENS]
    assert eventually(lambda: warm(rig)) == [process]

    rig.run("stop")
    with pytest.raises(ProcessLookupError):
        os.killpg(process.pid, 0)


@each_program
def test_a_permission_outlives_the_daemon_and_a_denial_reaches_the_agent(agent, hire, rig, model):
    project = hire(agent, attempts=1)
    guarded = GUARDED[agent]
    model.script = calls(guarded.tool, guarded.arguments, lambda _: "Made")
    message = send(rig, "Make a file")
    (asked,) = rig.until(lambda: rig.person(questions.decisions))
    assert "touch made" in asked.text
    rig.kill_daemon()
    rig.serve()
    assert not (project / "made").exists()
    rig.person(questions.decide, asked.id, "allow")
    assert answer(rig, message) == "Made"
    assert len(rig.show(message.task).runs) == 1
    (project / "made").unlink()

    model.script = lambda request: "As you say" if "Use the shed" in request.text else guarded
    again = send(rig, "Make it again", task=message.task)
    (asked,) = rig.until(lambda: rig.person(questions.decisions))
    rig.person(questions.decide, asked.id, "deny", "Use the shed")
    assert answer(rig, again).startswith("As you say")
    assert not (project / "made").exists()
