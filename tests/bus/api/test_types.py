"""What a user's mypy sees."""

from pathlib import Path

from mypy import api

ROOT = Path(__file__).parents[3]
PROGRAM = """
from collections.abc import Iterator
from datetime import timedelta
from typing import Any, Literal, assert_type

from pydantic import BaseModel

from bus import AsyncBus, AsyncJob, Bus, File, Job, Message
from bus.testing import temporary_bus

class Plan(BaseModel):
    steps: list[str]

def blocking(bus: Bus, job: Job, plan: Plan) -> None:
    assert_type(bus.ask("a", "b"), str)
    assert_type(bus.ask("a", plan, returns=Plan, timeout="2s"), Plan)
    assert_type(bus.ask("a", {"n": 1}, returns=list[Plan], timeout=timedelta(1)), list[Plan])
    assert_type(bus.ask("a", [1], returns=Literal["x"] | None), Literal["x"] | None)
    assert_type(bus.gather([bus.send("a", "b", files=["c"]), 1]), list[Message])
    assert_type(bus.first([1]).answer(Plan), Plan)
    assert_type(bus.wait(1).response_files, list[File])
    assert_type(bus.claim(), Job | None)
    assert_type(next(bus.events()).kind, str)
    assert_type(job.json(), Any)
    assert_type(job.json(Plan), Plan)
    assert_type(job.json(Plan | None), Plan | None)
    assert_type(bus.wait(1).answer(), str)
    assert_type(job.bus, Bus)
    bus.ask("a", "b", subjet="c")  # type: ignore[call-arg]
    bus.send("a", 42)  # type: ignore[arg-type]
    with temporary_bus(a=lambda job: job.body) as temporary:
        assert_type(temporary, Bus)

async def awaiting(bus: AsyncBus, job: AsyncJob) -> None:
    assert_type(await bus.ask("a", "b"), str)
    assert_type(await bus.ask("a", "b", returns=Plan), Plan)
    assert_type(await bus.send("a", "b"), Message)
    assert_type(await bus.claim(), AsyncJob | None)
    assert_type(await job.reply({"n": 1}), Message)
    assert_type((await bus.status()).healthy, bool)
"""


def test_the_types_are_revealed_and_the_examples_pass(monkeypatch, tmp_path):
    (program := tmp_path / "program.py").write_text(PROGRAM)
    monkeypatch.chdir(ROOT)  # for its settings, and its cache
    report, errors, status = api.run([str(program), "examples"])
    assert status == 0, report + errors
