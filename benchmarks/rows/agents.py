"""`bus ask` of each real agent program, beside the bare program. The model answers at once."""

import json
import time

from benchmarks import on_agents
from benchmarks.harness import check, medians
from benchmarks.results import Result

ANSWER = "Hello from the model"
NEW_TASK_ALLOWANCE = 100  # ms
# Each program's own way to answer once, and how many times faster than that a follow-up must be.
PROGRAMS = {
    "claude": ("claude -p hi", 2),
    "codex": ("codex exec hi", 2),
    "copilot": ("copilot -p hi", 10),
    "gemini": ("gemini --skip-trust -p hi", 10),
    "hermes": ("hermes -z hi", 10),
}


def measure():
    for program, (command, at_least) in PROGRAMS.items():
        if figures := on_agents.run_offline(program, side_by_side):
            bare, new, follow_up = figures
            peer, limit = f"`{command}`", round(bare + NEW_TASK_ALLOWANCE)
            yield Result(f"`bus ask` {program}, a new task", "ms", new, peer, bare, under=limit)
            yield Result(f"`bus ask` {program}, a follow-up", "ms", follow_up, peer, bare, at_least)


def side_by_side(program):
    def answered(run, *words):
        time.sleep(0.5)  # for the last side's processes to come to rest
        milliseconds, said = run(*words)
        check(ANSWER in said, f"{words} did not answer:\n{said}")
        return milliseconds, said

    def bare():
        return answered(scene.run, *PROGRAMS[program][0].split())[0]

    def new():
        milliseconds, said = answered(scene.bus, "ask", "coder", "hi", "--json")
        tasks.append(json.loads(said)["task"])
        return milliseconds

    def follow_up():
        return answered(scene.bus, "ask", "coder", "again", "--task", tasks[-1])[0]

    tasks = []
    with on_agents.scene(program) as scene:
        scene.model.script = ANSWER
        bare(), new()  # a program's first start fills its caches
        return medians(bare, new, follow_up, rounds=7)
