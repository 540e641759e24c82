"""Whatever comes round again is stopped, and work that is only wide or long is not."""

import random

import pytest

from bus.admin import status
from bus.errors import Brake
from bus.queue import waiting
from bus.queue.outbox import Draft
from bus.work import leases, messages

NAMES = "abcdefghijkl"
STYLES = ("claims", "replies first", "writes first", "never replies")


def configure(rig, limits=""):
    bots = "".join(f"[bots.{name}]\nretry_delay = 0\n" for name in NAMES)
    rig.configure(f"{bots}[limits]\n{limits}")
    return [rig.agent(name) for name in NAMES]


def play(rig, graph, styles, *, items=1, pick=lambda waiting: 0, pause=0, most=2000):
    """Each bot writes to its targets for each message that it gets. Gives (sent, refusals)."""
    queue = rig.person(messages.send_many, [Draft("a", "go")] * items)
    sent, refusals = 0, []
    while queue:
        name = queue[pick(queue)].to_bot
        message = queue.pop(next(n for n, one in enumerate(queue) if one.to_bot == name))
        bot, style = rig.agent(name), styles if isinstance(styles, str) else styles[name]
        rig.skip_ahead(pause)
        if style == "claims":
            assert bot(leases.take, 1)[0][0].id == message.id
        elif style == "replies first":
            bot(messages.reply, message.id, "ok")
        try:
            for target in graph.get(name, ""):
                queue.append(bot(messages.send, target, "go on"))
                sent += 1
        except Brake as error:
            refusals.append(str(error))
        if style in ("claims", "writes first"):
            bot(messages.reply, message.id, "ok")
        assert sent <= most, f"It was not stopped: {graph} {styles}"
    return sent, refusals


def ring(length, width=1):
    return {NAMES[n]: NAMES[(n + 1) % length] * width for n in range(length)}


@pytest.mark.parametrize(
    ("length", "style"),
    [(length, style) for length in (2, 3, 12) for style in STYLES]
    + [(1, style) for style in STYLES[:3]],
)
def test_a_ring_is_stopped_with_one_alert(rig, length, style):
    configure(rig)
    assert play(rig, ring(length), style, most=80)[1]
    assert len(rig.person(status.status).alerts) == 1


def test_a_ring_is_stopped_when_only_some_causes_are_known(rig):
    configure(rig)
    assert play(rig, ring(3), {"a": "claims", "b": "replies first", "c": "claims"}, most=200)[1]


def test_a_slow_ring_is_stopped(rig):
    configure(rig)
    _, (refusal,) = play(rig, ring(3), "replies first", pause=3600, most=210)
    assert "max_loop_messages" in refusal


@pytest.mark.parametrize(
    ("length", "width", "style"),
    [(1, 2, "claims"), (2, 30, "claims"), (3, 10, "claims"), (3, 2, "replies first"),
     (2, 10, "replies first")],
)  # fmt: skip
def test_a_loop_that_widens_stops_within_a_few_hundred_messages(rig, length, width, style):
    configure(rig)
    assert play(rig, ring(length, width), style, most=450)[1]


@pytest.mark.parametrize("style", ["claims", "replies first"])
def test_150_subtasks_may_each_ask_a_helper_and_their_lead(rig, style):
    a, b = configure(rig)[:2]
    rig.person(messages.send, "a", "lead")
    job = a.block(leases.claim)
    if style == "replies first":
        a(messages.reply, job.id, "ok")
    for subtask in a(messages.send_many, [Draft("b", "part")] * 150):
        b.block(leases.claim)
        if style == "replies first":
            b(messages.reply, subtask.id, "ok")
        b(messages.send_many, [Draft("c", "help"), Draft("a", "which?"), Draft("a", "half way")])
        if style == "claims":
            b(messages.reply, subtask.id, "ok")


def test_a_pipeline_takes_any_number_of_items_even_if_it_reports_to_its_start(rig):
    a, b, c = configure(rig, "max_exchanges = 4\nmax_loop_messages = 4")[:3]
    for _ in range(30):
        message = rig.agent("d")(messages.send, "a", "item")
        for bot, target in ((a, "b"), (b, "c"), (c, "a")):
            bot(messages.reply, message.id, "ok")
            message = bot(messages.send, target, "item")
        a(messages.reply, message.id, "noted")


def test_a_pulling_lead_hands_out_work_to_helpers_that_ask_it_questions(rig):
    lead, helper = configure(rig, "max_exchanges = 4")[:2]
    for _ in range(20):
        work = lead(messages.send, "b", "part")
        helper.block(leases.claim)
        question = helper(messages.send, "a", "which?")
        lead(messages.reply, question.id, "that one")
        helper.block(waiting.wait, question.id)
        helper(messages.reply, work.id, "ok")


def ask_and_hand_out(rig, pieces):
    """Each time that its helper asks, the lead answers and at once sends more work."""
    lead, helper = rig.agent("a"), rig.agent("b")
    lead(messages.send_many, [Draft("b", "part")] * pieces)
    for _ in range(30):
        job = helper.block(leases.claim)
        lead(messages.reply, helper(messages.send, "a", "which?", awaited=True).id, "that one")
        lead(messages.send_many, [Draft("b", "part")] * pieces)
        helper(messages.reply, job.id, "ok")


def test_a_lead_that_is_ahead_of_its_helpers_has_only_the_limit_of_a_conversation(rig):
    configure(rig, "max_exchanges = 4\nmax_loop_messages = 4")
    ask_and_hand_out(rig, 2)
    configure(rig, "max_conversation_messages = 70")
    with pytest.raises(Brake, match="max_conversation_messages"):
        ask_and_hand_out(rig, 10)


def test_a_question_that_always_brings_one_more_message_is_a_loop(rig):
    configure(rig, "max_exchanges = 4")
    with pytest.raises(Brake, match="max_exchanges"):
        ask_and_hand_out(rig, 1)


def test_a_pulling_lead_sends_bulk_while_reports_come_in_and_again_when_asked(rig):
    lead, helper = configure(rig, "max_exchanges = 8\nmax_loop_messages = 8")[:2]
    for _ in range(3):
        for _ in range(15):
            work = lead(messages.send, "b", "part")
            helper.block(leases.claim)
            helper(messages.send, "a", "report")
            helper(messages.reply, work.id, "ok")
        lead(messages.reply, helper(messages.send, "a", "more, please").id, "ok")


def test_a_flood_stops_at_its_own_limit_and_a_retry_does_not_repeat_it(rig):
    a = configure(rig)[0]
    rig.person(messages.send, "a", "lead")
    job = a.block(leases.claim)
    a(messages.send_many, [Draft("b", "part")] * 1000)
    for _ in range(2):
        with pytest.raises(Brake, match="max_run_messages"):
            a(messages.send, "b", "one more")
        a(leases.fail, job.run, "refused")
        job = a.block(leases.claim)


def test_a_broader_limit_that_is_set_lifts_the_defaults(rig):
    a = configure(rig, "max_conversation_messages = 1001")[0]
    rig.person(messages.send, "a", "lead")
    a.block(leases.claim)
    a(messages.send_many, [Draft("a", "part")] * 1001)
    with pytest.raises(Brake, match="max_conversation_messages"):
        a(messages.send, "b", "one more")


def test_a_higher_max_exchanges_allows_a_longer_dialogue(rig):
    configure(rig, "max_exchanges = 250")
    assert play(rig, ring(2), "replies first")[0] == 251


@pytest.mark.parametrize("cyclic", [False, True])
@pytest.mark.parametrize("seed", range(12))
def test_random_graphs_of_bots_finish_unless_they_have_a_cycle(rig, seed, cyclic):
    configure(rig, "max_exchanges = 10\nmax_loop_messages = 20")
    chance = random.Random(seed)
    names = NAMES[: chance.randint(2, 6)]
    graph = {
        name: [names[n + 1], *chance.choices(names[n + 1 :], k=chance.randint(0, 2))]
        for n, name in enumerate(names[:-1])
    }
    if cyclic:
        back, source = sorted(chance.choices(names, k=2))
        graph.setdefault(source, []).append(back)
    styles = {name: chance.choice(STYLES[:3]) for name in names}
    _, refusals = play(
        rig,
        graph,
        styles,
        items=1 if cyclic else 5,
        pick=lambda queue: chance.randrange(len(queue)),
    )
    assert bool(refusals) == cyclic
