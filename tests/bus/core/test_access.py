"""The rules of access, one by one. test_no_leaks.py searches for ways round them."""

import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import pytest

from bus.admin import agent_views, status
from bus.base import operation
from bus.base.states import Outcome
from bus.board import cards, listing, questions
from bus.compat import hermes_plugin
from bus.core import access, events, tokens
from bus.core.caller import Alarm, Caller
from bus.errors import Forbidden, NotFound, Refused, Stale
from bus.queue import waiting
from bus.store.models import TASK
from bus.work import control, leases, messages
from tests.bus.privacy import ANN, BEN, GROUP, World, hermes_session
from tests.rig import PATIENCE


@pytest.fixture
def world(rig):
    return World(rig)


@pytest.fixture
def remote(rig, world):
    secret = rig.person(tokens.issue_token, "remote").token
    return Caller(rig.store, rig.system(tokens.bearer, secret))


def test_an_agent_may_call_only_what_is_declared_open_to_it(rig):
    def peek(tx):
        return "everything"

    for function in (peek, operation.reading(lambda tx: "everything")):
        assert rig.person(function)
        with pytest.raises(Forbidden):
            rig.agent("alice")(function)


def test_a_write_under_an_unknown_run_is_refused(rig, world):
    worker = world.start(world.write(GROUP, "lead", "Hi"))
    for run in ("99-abc", worker.actor.run + "0", "nonsense"):
        stale = rig.agent("lead", run=run)
        for call in ((messages.send, "helper", "Hi"), (messages.reply, 1, "Old"), (cards.note, "")):
            with pytest.raises(Stale, match="knows no run"):
                stale(*call)
        assert stale(messages.peers)


@pytest.mark.parametrize("kind", ["claim", "wait", "await_decision"])
def test_revoking_a_token_ends_its_waits_at_once(rig, remote, monkeypatch, kind):
    sent, asked = remote(messages.send, "puller", "Hi"), remote(questions.question, "May I?")
    call = {
        "claim": (leases.claim,),
        "wait": (waiting.wait, sent.id),
        "await_decision": (questions.await_decision, asked.id),
    }[kind]
    asleep, sleep = Event(), Alarm.sleep

    def until_notified(alarm, longest):
        if alarm._listener:
            asleep.set()
        sleep(alarm, longest)

    monkeypatch.setattr("bus.core.caller.LONGEST_SLEEP", 2 * PATIENCE)
    monkeypatch.setattr(Alarm, "sleep", until_notified)
    with ThreadPoolExecutor() as pool:
        waiter = pool.submit(remote.block, *call, timeout=2 * PATIENCE)
        assert asleep.wait(PATIENCE)
        rig.person(tokens.revoke_token, "remote")
        assert "revoked" in str(waiter.exception(PATIENCE))


def test_after_gives_a_token_only_its_own_answer(rig, world, remote):
    task = remote(messages.send, "lead", "Hi").task
    world.finish(world.start(task), "For the token")
    rig.person(messages.send, "lead", "And now mine", task=task)
    world.finish(world.start(task), "For the person")
    remote(messages.send, "remote", "To myself", after=[task])
    claim = remote.block(leases.claim)
    remote(leases.fail, claim.run, "Not now", retry=False)
    rig.person(control.retry, claim.id)
    for body in (claim.body, remote.block(leases.claim).body):
        assert body.endswith("\nFor the token")
    rig.person(messages.send, "puller", "Go on", after=[task])
    assert rig.agent("puller").block(leases.claim).body.endswith("\nFor the person")


def test_a_token_resumes_no_session_that_others_have_spoken_in(rig, remote):
    task = remote(messages.send, "lead", "Hi").task
    assert remote(messages.send, "lead", "More", task=task).task == task
    rig.person(messages.send, "lead", "Between us", task=task)
    with pytest.raises(Refused, match="Send a new message"):
        remote(messages.send, "lead", "What were you told?", task=task)
    assert remote(messages.send, "helper", "A session of its own", task=task)


def test_a_token_that_is_brought_into_a_task_does_not_see_its_title(rig, remote):
    task = rig.person(messages.send, "puller", "Between us").task
    rig.person(messages.send, "remote", "Have a look", task=task)
    assert remote(cards.show, task).title == access.HIDDEN_TITLE


def test_a_private_conversation_can_delegate_and_hear_back(rig, world):
    lead = world.start(world.write(ANN, "lead", "Plan my party"))
    sent = lead(messages.send, "puller", "Book a room")
    puller = rig.agent("puller")
    assert [one.id for one in puller(messages.inbox)] == [sent.id]
    claim = puller.block(leases.claim)
    errand = puller(messages.send, "helper", "Which room?")
    world.finish(world.start(errand.task), "The red one")
    puller(messages.reply, claim.id, "Booked")
    assert puller.block(waiting.wait, errand.id).response == "The red one"
    assert lead.block(waiting.wait, sent.id).response == "Booked"
    assert "Plan my party" in str(lead(agent_views.own_board))
    world.finish(lead, "All set")
    assert {task.private_to for task in world.everything(TASK)} == {f"telegram/{ANN}/lead/"}
    assert list(posts := world.posts()) == [ANN]
    assert "All set" in posts[ANN]


def test_a_bot_that_pulls_can_answer_from_its_chat_with_the_same_person(rig, world):
    sent = hermes_session(rig, "helper", ANN)(messages.send, "puller", "Secret")
    assert hermes_session(rig, "puller", BEN)(messages.inbox) == []
    puller = hermes_session(rig, "puller", ANN)
    assert [one.id for one in puller(messages.inbox)] == [sent.id]
    assert puller(messages.reply, sent.task, "Noted").status == "done"


def test_private_text_cannot_be_put_where_others_read(rig, world):
    rig.configure(world.settings + '[boards.app]\nworkflow = "staged"\nbot = "lead"')
    shared = world.write(GROUP, "helper", "For all")
    worker = world.start(world.write(ANN, "lead", "Secret"))
    for call, options in (
        ((cards.note, "Secret", shared), {}),
        ((cards.rename, "Secret", shared), {}),
        ((cards.add, "Secret"), {"board": "app"}),
        ((messages.send, "helper", "Secret"), {"task": shared}),
        ((messages.send, "helper", "Secret"), {"board": "app"}),
        ((messages.send, "helper", "Secret"), {"origin": {"chat": GROUP}}),
        ((messages.send, "helper", "Secret"), {"origin": {"chat": BEN}}),
    ):
        with pytest.raises(Refused, match="private"):
            worker(*call, **options)


def test_what_comes_after_a_private_task_is_private_too(rig, world):
    shared, private = world.write(GROUP, "helper", "For all"), world.write(ANN, "lead", "Secret")
    with pytest.raises(Refused, match="private"):
        rig.person(messages.send, "helper", "Go on", task=shared, after=[private])
    later = rig.person(messages.send, "helper", "Go on", after=[private])
    with pytest.raises(NotFound):
        rig.agent("claude")(cards.show, later.task)


def test_the_operator_chat_learns_only_that_a_private_task_needs_a_person(rig, world):
    variables = {
        "HERMES_SESSION_PLATFORM": "discord",
        "HERMES_SESSION_KEY": "agent:main:discord:dm:9",
    }
    session = hermes_session(rig, "helper", 9, **variables)
    session(questions.question, "Secret?")
    rig.system(events.alert, "key", "Secret alert", 1)
    (told,) = world.posts().values()
    assert "Secret" not in told
    assert "t1, which is private, waits for a person" in told
    assert "t1, which is private, raised an alert" in told


def test_a_question_under_an_awaited_message_goes_to_its_chat_but_the_answer_does_not(rig, world):
    session = hermes_session(rig, "helper", ANN)
    sent = session(messages.send, "lead", "Secret", origin={"chat": ANN, "awaited": True})
    worker = world.start(sent.task)
    asked = worker(questions.question, "Which one?")
    assert "Which one?" in world.posts()[ANN]
    world.in_telegram(ANN, lambda tx, _: questions.decide(tx, asked.id, "That one"))
    worker.block(questions.await_decision, asked.id)
    world.finish(worker, "The answer")
    assert session.block(waiting.wait, sent.id).response == "The answer"
    assert "The answer" not in str(world.posts())
    assert list(world.posts()) == [ANN]


def test_status_accounts_for_private_work_without_naming_it(rig, world):
    world.finish(world.start(world.write(ANN, "helper", "Secret")), "Secret", Outcome.UNUSABLE)
    world.start(world.write(ANN, "lead", "Secret"))
    report = rig.agent("helper")(status.status)
    assert "Secret" not in str(report)
    assert [work.title for bot in report.bots for work in bot.running] == [access.HIDDEN_TITLE]


def test_an_agents_board_has_only_the_shared_cards(rig, world):
    world.write(ANN, "lead", "Secret")
    world.write(GROUP, "lead", "Shared")
    for search, titles in (("", ["Shared"]), ("s", ["Shared"]), ("secret", [])):
        backlog = rig.agent("claude")(listing.board, search=search).columns[0]
        assert ([card.title for card in backlog.tasks], backlog.count) == (titles, len(titles))


def test_the_command_line_in_a_hermes_chat_is_part_of_that_conversation(rig, world):
    thread = hermes_session(rig, "helper", ANN).actor.thread
    chat = {"HERMES_SESSION_PLATFORM": "telegram", "HERMES_SESSION_CHAT_ID": str(ANN)}
    rig.run("send", "lead", "Secret", env=chat | {"HERMES_SESSION_ID": thread})
    assert [task.private_to for task in world.everything(TASK)] == [f"telegram/{ANN}/helper/"] * 2


def test_an_older_hermes_session_becomes_private_at_its_next_turn(rig, world):
    older = rig.agent("helper", thread=f"helper in {ANN}")
    older(hermes_plugin.plugin_turn, older.actor.thread, {}, {}, {"title": "On Telegram"})
    sent = older(messages.send, "lead", "Secret")
    assert hermes_session(rig, "helper", ANN)(agent_views.own_message, sent.id)
    with pytest.raises(NotFound):
        rig.agent("claude")(cards.show, sent.id)


@pytest.mark.sqlite_only
def test_a_note_does_not_load_a_cards_history(rig, world):
    task = rig.person(messages.send, "puller", "The first").task
    for _ in range(30):
        rig.person(messages.send, "puller", "x" * 2**20 + "y", task=task)
    rig.person(messages.send, "puller", "The last", task=task)
    tracemalloc.start()
    card = rig.person(cards.note, "Noted", task)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 5 * 2**20
    assert ([one.body for one in card.messages], card.messages_left_out) == (["The last"], 31)
    assert len(rig.show(task).messages) == 32
