"""From the start of `bus send` until an idle Claude Code session has given its model the message."""

import time
import uuid
from pathlib import Path

from benchmarks import on_agents
from benchmarks.harness import medians
from benchmarks.results import Result


def measure():
    if figures := on_agents.run_offline("claude", side_by_side):
        woken, typed = figures
        work = "A message wakes an idle Claude Code session"
        yield Result(work, "ms", woken, "Enter, in its terminal", typed, under=500)


def side_by_side(program):
    from tests.adapters.hooks.terminal import Terminal
    from tests.adapters.hooks.test_programs import skip_claudes_first_run

    def until_the_model_has(text, act):
        terminal.settle()
        started = time.perf_counter()
        act()
        scene.model.wait_for(lambda request: text in request.prompt)
        return (time.perf_counter() - started) * 1000

    def woken():
        text = uuid.uuid4().hex
        return until_the_model_has(text, lambda: scene.bus("send", "claude-1", text))

    def typed():
        terminal.settle()
        terminal.press(text := uuid.uuid4().hex)
        return until_the_model_has(text, lambda: terminal.press("\r"))

    with on_agents.scene(program) as scene:
        skip_claudes_first_run(Path(scene.env["HOME"]), scene.project)
        scene.bus("install", program)
        with Terminal([program, "--permission-mode=default"], scene.env, scene.project) as terminal:
            terminal.expect("for shortcuts")
            typed()
            return medians(woken, typed, rounds=7)
