import pytest

from bus.admin import maintenance
from bus.base.states import Outcome
from bus.board import cards, traces
from bus.core.spending import Spent
from bus.errors import NotFound
from bus.queue.outbox import Draft
from bus.work import control, leases, messages
from tests.team import Team

HOUR = 3600


@pytest.fixture
def team(rig):
    return Team(rig)


def outline(step):
    return (step.id, step.to_bot, step.status, *map(outline, step.children))


def hours(step):
    spans = ((span.activity, round((span.end - span.start) / HOUR)) for span in step.spans)
    return [span for span in spans if span[1]]


def delegate(team):
    """The lead asks a coder, who asks a script, and a second coder, who fails. Each takes hours."""
    rig, request = team.rig, team.ask("lead")
    rig.skip_ahead(HOUR)
    lead = team.start("lead")
    lead.send("coder", "First part")
    lead.send("coder", "Second part")
    rig.skip_ahead(2 * HOUR)
    lead.end(tokens=5, cost=0.25)
    first, second = team.start_all("coder")
    first.send("script", reply=False)
    rig.skip_ahead(3 * HOUR)
    team.start("script").end()
    first.end(tokens=50)
    second.end("No disk", Outcome.FAILED, tokens=1, cost=0.5)
    rig.skip_ahead(4 * HOUR)
    team.start("lead").end(tokens=5, cost=0.25)
    return request


def test_a_trace_has_each_step_with_its_time_and_cost_and_the_totals(rig, team):
    request = delegate(team)
    team.ask("lead", "Something else")
    root = rig.person(traces.trace, request.id)
    first, second = root.children
    assert outline(root) == (
        *(1, "lead", "done"),
        (2, "coder", "done", (4, "script", "done")),
        (3, "coder", "failed"),
    )
    assert hours(root) == [("queued", 1), ("running", 2), ("waiting", 3), ("queued", 4)]
    assert (round(root.queued_seconds / HOUR), round(root.seconds / HOUR)) == (5, 2)
    assert (root.tokens, root.cost_usd, first.tokens, first.cost_usd) == (20, 0.5, 100, None)
    assert (second.title, second.error) == ("Second part", "No disk")
    assert root.total.figures() == (4, 122, 1, 1, 100)
    assert (root.total.messages, round((root.total.end - root.total.start) / HOUR)) == (4, 10)
    assert outline(rig.person(traces.trace, 2)) == outline(first)


def test_a_delay_and_a_dependency_are_waiting_and_not_queued(rig, team):
    later = team.ask("puller", at="2h")
    after = team.ask("puller", after=[later.task])
    never = team.ask("puller", at="9d")
    rig.skip_ahead(3 * HOUR)
    rig.person(control.cancel, never.id)
    assert [hours(rig.person(traces.trace, one.id)) for one in (later, after, never)] == [
        [("waiting", 2), ("queued", 1)],
        [("waiting", 3)],
        [("waiting", 3)],
    ]


def test_a_card_stands_above_its_follow_ups_or_what_was_sent_together(rig, team):
    request = team.ask("puller")
    assert rig.person(traces.trace, request.task).id == request.id
    team.ask("puller", task=request.task)
    pending = [(id, "puller", "pending") for id in range(1, 5)]
    assert outline(rig.person(traces.trace, "T1")) == ("t1", None, "pending", *pending[:2])
    sent = rig.person(messages.send_many, [Draft("puller", "Vote")] * 2, together=True)
    card = rig.show(sent[0].task).parent
    assert outline(rig.person(traces.trace, card)) == (card, None, "pending", *pending[2:])
    with pytest.raises(NotFound, match="has no messages"):
        rig.person(traces.trace, rig.person(cards.add, "An idea").id)


def test_a_token_traces_only_its_own_messages(rig, team):
    remote = rig.agent("puller", confined=True)
    request = remote(messages.send, "lead", "Hello")
    (lead := team.start("lead")).send("coder")
    lead.end(cost=1)
    (coder := team.start("coder")).send("puller", "A question for you")
    coder.end(cost=10)
    root = remote(traces.trace, request.id)
    assert outline(root) == (1, "lead", "pending", (3, "puller", "pending"))
    assert root.total.cost_usd == remote(cards.show, request.task).spent.cost_usd == 1


def test_a_very_long_chain_is_whole_but_not_nested_without_end(rig):
    bots = [f"b{number}" for number in range(traces.DEEPEST + 5)]
    rig.configure("[limits]\nmax_hops = 99\n" + "".join(f"[bots.{bot}]\n" for bot in bots))
    sender = rig.person
    for bot in bots:
        sender(messages.send, bot, "Pass it on")
        sender = rig.agent(bot, run=rig.agent(bot).block(leases.claim).run)
    depths = [depth for depth, _ in traces.walk(rig.person(traces.trace, 1))]
    assert (len(depths), max(depths)) == (len(bots), traces.DEEPEST)


def test_a_cards_total_has_its_childrens_even_once_they_are_cleaned_away(rig, team):
    request = delegate(team)
    rig.person(cards.note, "Keep this one", request.task)
    assert rig.show("t2").spent == Spent(1, 100, None, 1, 100)
    assert rig.show(request.task).spent == Spent(4, 122, 1, 1, 100)
    rig.skip_ahead(15 * 24 * HOUR)
    assert rig.person.block(maintenance.clean).deleted == 3
    assert rig.show(request.task).spent == Spent(4, 122, 1, 1, 100)
