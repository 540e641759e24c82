import json
import os
import signal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bus.base import json_text, schemas
from bus.base.states import Outcome, Role
from bus.errors import Invalid, Refused
from bus.queue.outbox import Draft
from bus.queue.runs import Result
from bus.work import control, dispatch, leases, messages, steering

COUNT = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}
SETTINGS = """
    [bots.pull]
    attempts = 2
    retry_delay = 0
    [bots.lead]
    agent = "claude"
    retry_delay = 0
    [boards.gated]
    workflow = "staged"
    bot = "lead"
"""
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(-1e9, 1e9) | st.text('a`\n"{é'),
    lambda inner: st.lists(inner) | st.dictionaries(st.text("ab`"), inner),
    max_leaves=8,
)


@pytest.fixture
def bus(rig):
    return rig.configure(SETTINGS)


def turn(rig, job=None, text="", **result):
    """End the lead's turn, if it has one, and return its next."""
    results = {job.token: Result(Outcome.ANSWERED, text, **result)} if job else {}
    return next(iter(rig.system(dispatch.cycle, results, (), ["lead"]).new), None)


def nested(depth):
    return {"items": nested(depth - 1)} if depth else {}


@pytest.mark.sqlite_only
@pytest.mark.parametrize(
    ("schema", "cause"),
    [
        ({"type": "text"}, r"at \$.type, 'text' is not"),
        ({"pattern": "("}, "is not a 'regex'"),
        ({"items": {"$ref": "other.json"}}, "'other.json' is not in the schema"),
        ({"items": {"$ref": "#/$defs/gone"}}, "gone' is not in the schema"),
        ({"$ref": "#"}, "refers to itself"),
        ({"const": float("nan")}, "not JSON"),
        ({"title": "x" * schemas.MAX_BYTES}, "the most is 65,536"),
        (nested(schemas.MAX_DEPTH), "nested more than 64"),
    ],
)
def test_a_bad_schema_is_refused_at_the_send_with_its_cause(bus, schema, cause):
    with pytest.raises(Invalid, match=cause):
        bus.person(messages.send, "pull", "hi", schema=schema)
    with pytest.raises(Invalid, match=f"message 2 of the batch.*{cause}"):
        bus.person(messages.send_many, [Draft("pull", "a"), Draft("pull", "b", schema=schema)])
    assert not bus.person(messages.history)


def test_a_schema_is_part_of_what_a_key_names_and_is_not_for_stages(bus):
    sent = bus.person(messages.send, "pull", "hi", key="k", schema=COUNT)
    assert bus.person(messages.send, "pull", "hi", key="k", schema=COUNT) == sent
    with pytest.raises(Refused, match="differs"):
        bus.person(messages.send, "pull", "hi", key="k")
    with pytest.raises(Invalid, match="takes no schema"):
        bus.person(messages.send, "lead", "hi", board="gated", schema=COUNT)


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        ("three", "not JSON"),
        ('{"n": 1, "m": NaN}', "NaN is not a finite number"),
        ('{"n": 1, "m": 1e999}', "1e999 is not a finite number"),
        ('{"n": "x", "n": 1}', "'n' is repeated"),
        ('{"n": "x"}', "at $.n, 'x' is not of type 'integer'"),
        pytest.param("[" * 100_000, "nested too deeply", id="deep"),
    ],
)
def test_an_answer_that_does_not_fit_is_named_with_its_cause(answer, cause):
    assert cause in schemas.fit(schemas.to_text(COUNT), answer).fault


@given(
    VALUES,
    st.sampled_from(["{}", "\ufeff {}\n", "So:\r\n```JSON\r\n{}\r\n```\r\nOK", "```\n{}\n```"]),
)
def test_json_is_found_with_or_without_a_fence(value, form):
    text = json.dumps(value, indent=1)
    assert json_text.parse(json_text.extract(form.format(text))) == value
    assert json_text.extract(f"```json\n0\n```\n```json\n{text}\n```\n```\nls\n```") == text


def test_refs_within_the_schema_and_older_drafts_work():
    tree = {"$ref": "#/$defs/T", "$defs": {"T": {"type": "array", "items": {"$ref": "#/$defs/T"}}}}
    old = {"$schema": "http://json-schema.org/draft-07/schema#", "items": [{"type": "array"}]}
    for schema in map(schemas.to_text, (tree, old)):
        assert not schemas.fit(schema, "[[], [[]]]").fault
        assert "at $[0]" in schemas.fit(schema, "[1]").fault


def test_a_pathological_pattern_fails_its_answer_alone_and_holds_no_lock(bus, monkeypatch):
    bus.person(messages.send, "pull", "hi", schema={"pattern": "^(a+)+$"})
    real = schemas.fit

    def fit(*args):
        bus.person(messages.send, "pull", "a write, which would deadlock under the lock")
        return real(*args)

    monkeypatch.setattr(schemas, "fit", fit)
    monkeypatch.setattr(schemas, "SECONDS", 0.1)
    assert "took over" in bus.agent("pull")(messages.reply, 1, f'"{"a" * 60}b"').error
    assert bus.agent("pull")(messages.reply, 1, '"aa"').status == "done"


def test_a_pulling_bot_sees_the_schema_and_why_its_last_answer_failed(bus):
    bot = bus.agent("pull")
    bus.person(messages.send, "pull", "count", schema=COUNT)
    first = bot.block(leases.claim)
    assert (first.schema, first.rejected) == (COUNT, None)
    refused = bot(messages.reply, 1, "{}", first.run)
    assert (refused.status, refused.response) == ("pending", None)
    second = bot.block(leases.claim)
    assert (second.body, second.attempt, second.rejected) == ("count", 2, refused.error)
    assert "'n' is a required property" in refused.error
    assert bot(messages.reply, 1, "no", second.run).status == "failed"

    again = bus.person(control.retry, 1)
    assert again.schema == COUNT
    assert bot(messages.reply, again.id, 'Here:\n```json\n{"n": 3}\n```').response == '{"n": 3}'


def test_a_batch_is_checked_together_and_one_misfit_harms_no_other(bus):
    bus.person(messages.send_many, [Draft("pull", "x", schema=COUNT)] * 3)
    claims, _ = bus.agent("pull")(leases.take, 3)
    answers = [Result(Outcome.ANSWERED, text) for text in ('{"n":1}', "2", '{"n":3}')]
    bus.agent("pull")(leases.exchange, [*zip([one.run for one in claims], answers, strict=True)], 0)
    assert [one.response for one in bus.person(messages.history)] == ['{"n":3}', None, '{"n":1}']


def test_only_a_leads_last_turn_must_fit_and_its_notices_stay_beside_the_json(bus):
    bus.person(messages.send, "lead", "count", schema=COUNT)
    job = turn(bus)
    assert schemas.to_text(COUNT) in bus.prompt(job)
    bus.agent("lead", run=job.token)(messages.send, "pull", "help")
    assert not turn(bus, job, "I have asked for help.", notice="[Denied rm.]", review=True)
    told = bus.person.block(steering.tell, 1, "Only the even ones.")
    bus.agent("pull")(messages.reply, 2, "three")

    job = turn(bus)
    assert job.attempt == 1
    assert schemas.to_text(COUNT) in bus.prompt(job)
    job = turn(bus, job, "Three.", notice="[Denied curl.]", review=True)
    assert "not accepted]\nThe answer does not fit" in bus.prompt(job)
    turn(bus, job, '```json\n{"n": 3}\n```')

    card = bus.show(1)
    assert [one.response for one in card.messages] == ['{"n": 3}'] * 2
    assert told.joined == 1
    assert (card.messages[0].notice, card.role) == ("[Denied rm.] [Denied curl.]", Role.REVIEW)


def test_a_lead_is_resumed_with_a_typed_answer_and_its_notice(bus):
    bus.person(messages.send, "lead", "count")
    job = turn(bus)
    bus.agent("lead", run=job.token)(messages.send, "lead", "help", schema={})
    helper = turn(bus, job, "I have asked for help.")
    assert "was answered]\n3\n\n[Denied rm.]" in bus.prompt(
        turn(bus, helper, "3", notice="[Denied rm.]")
    )


def test_a_checker_that_ended_while_idle_is_replaced():
    assert not schemas.fit("{}", "1").fault
    for checker in schemas._idle[os.getpid()]:
        checker.send_signal(signal.SIGALRM)
        checker.wait()
    assert not schemas.fit("{}", "2").fault
