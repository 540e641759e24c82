"""JSON, typed answers, files and fan-out, on a local bus and on a remote one alike."""

from dataclasses import dataclass
from datetime import date, timedelta
from pathlib import Path
from typing import Literal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel

from bus import Bus, Unanswered, WaitTimeout
from bus.board import questions
from bus.errors import Invalid, NotFound, Refused
from bus.testing import temporary_bus
from tests.adapters.web.serving import Site
from tests.bus.api.working import working
from tests.rig import PATIENCE

SETTINGS = """
web.port = 0
[bots.alice]
[bots.carol]
[bots.echo]
command = ["cat"]
[bots.bob]
attempts = 2
retry_delay = 0
"""


class Plan(BaseModel):
    goal: str
    due: date | None = None


@dataclass
class Point:
    x: int


@pytest.fixture(params=["local", "remote"])
def where(request, rig):
    """Gives the arguments that open the bus as a bot."""
    rig.configure(SETTINGS)
    if request.param == "local":
        yield lambda name: {"name": name}
    else:
        with Site(rig) as site:
            yield lambda name: {"name": name, "url": site.start().url, "token": rig.token(name)}


@pytest.fixture
def alice(where):
    with Bus.open(**where("alice")) as bus:
        yield bus


def test_values_go_as_json_and_come_back_typed(alice, where):
    plan = Plan(goal="ship", due=date(2030, 1, 2))
    with working(lambda job: job.json(), **where("bob")):
        assert alice.ask("bob", plan, returns=Plan, timeout="1m") == plan
        assert alice.ask("bob", [Point(1)], returns=list[Point]) == [Point(1)]
        assert alice.ask("bob", "7", returns=int, timeout=timedelta(minutes=1)) == 7
        assert alice.ask("bob", '"yes"', returns=Literal["yes", "no"]) == "yes"
        earlier = alice.send("bob", {"n": 1}, schema={"required": ["n"]})
        assert alice.ask("bob", {"é": None}, after=earlier) == '{"é":null}'
        with pytest.raises(Unanswered, match="is not JSON"):
            alice.ask("bob", "12 apples")


def test_an_answer_that_does_not_fit_is_tried_again_and_told_why(alice, where):
    with working(lambda job: Plan(goal=job.rejected) if job.rejected else {}, **where("bob")):
        assert "goal" in alice.ask("bob", "Plan it", returns=Plan).goal
        with pytest.raises(Unanswered, match="does not fit"):
            alice.ask("bob", "Plan it", returns=Point)


def test_files_go_both_ways_and_are_passed_on(alice, where):
    def handler(job):
        (file,) = job.files
        job.reply("done", files=[file, ("../up.txt", file.read().upper())])

    Path("in.txt").write_bytes(content := b"abc" * 10**6)
    with working(handler, **where("bob")):
        done = alice.wait(alice.send("bob", "Shout", files=["in.txt"]), PATIENCE)
    same, upper = done.response_files
    assert same == done.files[0]
    assert (upper.name, upper.media_type, upper.size) == ("up.txt", "text/plain", len(content))
    assert upper.save("out").read_bytes() == content.upper()
    with pytest.raises(Refused, match="exists already"):
        upper.save("out")
    assert alice.tell(done, "Also", files=[("empty", b"")]).files[0].read() == b""


def test_bad_input_is_refused_by_name(alice):
    for error, complaint, body, options in [
        (Invalid, "not a duration", "x", {"timeout": "soon"}),
        (Invalid, "cannot be read", "x", {"files": ["missing"]}),
        (Invalid, "A file is a path", "x", {"files": [7]}),
        (Invalid, "not a dict", "x", {"files": {__file__: b"other content"}}),
        (Invalid, "a.txt must be bytes, and not str", "x", {"files": [("a.txt", "text")]}),
        (Invalid, "cannot go as JSON", {"a": object()}, {}),
        (Invalid, "not a type that JSON", "x", {"returns": Bus}),
        (Invalid, "such as list, and not a value", "x", {"returns": [int]}),
        (Invalid, "either returns or schema", "x", {"returns": Plan, "schema": {}}),
        (Invalid, "(?i)unicode", "\ud83d", {}),
        (NotFound, "t99", "x", {"task": "t99"}),
    ]:
        with pytest.raises(error, match=complaint):
            alice.ask("bob", body, **options)
    assert alice.history() == []


def test_gather_first_and_retry(alice, where):
    drafts = [{"to": "bob", "body": "0"}, {"to": "carol", "body": "1"}, {"to": "bob", "body": "2"}]
    with working(lambda job: str(4 // int(job.body)), **where("bob")):
        failed, slow, answered = sent = alice.send_many(drafts, together=True)
        assert [one.status for one in alice.gather([answered, failed])] == ["done", "failed"]
        with pytest.raises(WaitTimeout, match="1 of 3") as timeout:
            alice.gather(sent, timeout="10ms")
        assert [one.response for one in timeout.value.messages] == [None, None, "2"]
        assert alice.first(sent, cancel_rest=True).id == answered.id
        with pytest.raises(Unanswered, match=r"(?s)ZeroDivisionError.*cancelled"):
            alice.first([alice.retry(failed), slow])
    assert alice.gather([]) == []


def test_with_no_daemon_a_timeout_says_so(alice):
    with pytest.raises(WaitTimeout, match=r"no dispatcher is running.*bus serve") as timeout:
        alice.ask("echo", "hi", timeout="10ms")
    assert "goes on" not in str(timeout.value)


def test_a_question_can_be_waited_for_again(rig, alice):
    with pytest.raises(WaitTimeout) as timeout:
        alice.question("Ship?", ["yes", "no"], timeout=0)
    rig.person(questions.decide, timeout.value.id, "YES")
    assert alice.question("Ship?", ["yes", "no"], timeout="1m") == "yes"


@pytest.fixture(scope="module")
def mirror():
    with temporary_bus(mirror=lambda job: job.json()) as bus:
        yield bus


scalars = st.none() | st.booleans() | st.integers() | st.text()
values = st.recursive(scalars, lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner))


@settings(max_examples=25)
@given(st.lists(values, max_size=3))
def test_any_json_comes_back_the_same(mirror, value):
    assert mirror.wait(mirror.send("mirror", value)).answer(list) == value
