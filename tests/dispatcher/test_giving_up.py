"""A program that gives up on a request, played by a script that talks like Claude Code."""

import os
import sys

from bus.board import questions
from bus.queue import waiting
from bus.store.models import RUN
from bus.work import messages
from tests.rig import PATIENCE, eventually

PROGRAM = """
import json, os, sys, time
def say(**message):
    print(json.dumps(message), flush=True)
prompt = json.loads(input())["message"]["content"]
call = {"subtype": "can_use_tool", "tool_name": "Bash", "input": {"command": "make test"}}
say(type="control_request", request_id="r", request=call)
if "has now allowed it" in prompt:
    answer = json.loads(input())["response"]["response"]["behavior"]
else:
    say(type="control_cancel_request", request_id="r")
    while not os.path.exists("go"):
        time.sleep(0.01)
    answer = "I gave up"
say(type="result", is_error=False, result=answer)
"""


def test_an_allow_that_comes_after_it_gave_up_still_lets_the_work_go_on(rig):
    (program := rig.folder / "claude").write_text(f"#!{sys.executable} -S{PROGRAM}")
    program.chmod(0o700)
    rig.env["PATH"] = f"{rig.folder}{os.pathsep}{os.environ['PATH']}"
    rig.configure(f'[bots.coder]\nagent = "claude"\ncwd = "{rig.folder}"').serve()
    sent = rig.person(messages.send, "coder", "Test it")
    (asked,) = rig.until(lambda: rig.person(questions.decisions))
    (run,) = rig.show(sent.task).runs
    eventually(lambda: rig.system(lambda tx: tx.require(RUN, run.id)).waited)
    rig.person(questions.decide, asked.id, "allow")
    (rig.folder / "go").touch()
    assert rig.person.block(waiting.wait, sent.id, PATIENCE).response == "allow"
    assert [run.outcome for run in rig.show(sent.task).runs] == ["released", "answered"]
